"""A real dashboard on loopback, and a plain HTTP client for it."""

import html
import re
import threading
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import pytest

import s3store


class Answer(NamedTuple):
    status: int
    headers: object
    body: bytes

    @property
    def html(self):
        return self.body.decode()

    @property
    def text(self):
        """What the page's main part says."""
        main = self.html.rpartition("<main")[2]
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", f"<{main}")).split())

    def link(self, label):
        found = re.search(rf'href="([^"]*)"[^>]*>{re.escape(label)}', self.html)
        return found and html.unescape(found[1]).removesuffix("#end")

    def form(self, button, about=""):
        """The address and the values of the first form with this button that mentions `about`."""
        for tag, body in re.findall(r'(?s)<form([^>]*method="post"[^>]*)>(.*?)</form>', self.html):
            if f">{button}</button>" in body and about in html.unescape(body):
                found = re.findall(r'<input[^>]* name="(\w+)"[^>]* value="([^"]*)"', body)
                found += re.findall(r'<select name="(\w+)"[^>]*><option value="([^"]*)"', body)
                found += re.findall(r'<select name="(\w+)"[^\n]*?value="([^"]*)" selected', body)
                found += re.findall(r'(?s)<textarea name="(\w+)"[^>]*>\n(.*?)</textarea>', body)
                action = html.unescape(re.search(r'action="([^"]*)"', tag)[1])
                return action, {name: html.unescape(value) for name, value in found}
        raise AssertionError(f"No form has the button {button!r}: {self.text}")

    def field(self, name):
        return html.unescape(re.search(rf'name="{name}"[^>]* value="([^"]*)"', self.html)[1])

    @property
    def typed(self):
        return html.unescape(re.search(r"(?s)<textarea[^>]*>\n(.*)</textarea>", self.html)[1])


def encode(fields):
    return urlencode(fields, doseq=True, errors="surrogatepass")


class Site:
    def __init__(self, archive, url):
        self.archive, self.url = archive, url
        _, self.host, self.base, *_ = urlsplit(url)

    def path(self, page, /, **query):
        return f"{self.base}{page}?{encode(query)}"

    def address(self, page, /, **query):
        return f"http://{self.host}{self.path(page, **query)}"

    def ask(self, path, form=None, **headers):
        with closing(HTTPConnection(self.host, timeout=120)) as http:
            http.request("GET" if form is None else "POST", path, form, headers)
            reply = http.getresponse()
            return Answer(reply.status, reply.headers, reply.read())

    def get(self, page, /, **query):
        return self.ask(self.path(page, **query))

    def post(self, page, form, /, **query):
        return self.ask(self.path(page, **query), encode(form), origin=f"http://{self.host}")

    def arrive(self, answer):
        """The page that the answer redirects to, or else the answer itself."""
        return self.arrive(self.ask(answer.headers["location"])) if answer.status == 303 else answer

    def press(self, answer, button, about="", /, **typed):
        """Send a form of the page as a browser would, and return the page that follows."""
        action, values = answer.form(button, about)
        return self.arrive(self.ask(action, encode(values | typed), origin=f"http://{self.host}"))

    def walk(self, answer, label):
        """This page, and all that the link leads on to."""
        yield answer
        while link := answer.link(label):
            yield (answer := self.ask(link))


@pytest.fixture
def serve():
    ui = pytest.importorskip("s3store.ui", exc_type=ImportError)

    def start(archive, **options):
        dashboard = ui.Dashboard(archive, **options)
        thread = threading.Thread(target=dashboard.serve, daemon=True)
        thread.start()
        stack.callback(dashboard.stop)
        return Site(archive, dashboard.url)

    with ExitStack() as stack:
        yield start


@pytest.fixture
def archive():
    with s3store.open("memory://") as opened:
        yield opened


@pytest.fixture
def site(serve, archive):
    return serve(archive)
