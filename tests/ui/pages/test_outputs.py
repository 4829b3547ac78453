import pytest

import s3store


def test_an_output_is_found_with_or_without_its_owner(site):
    site.archive.outputs.save("o", "unowned")
    site.archive.outputs.save("o", "owned", conversation_id="c")
    for owner, text in ("c", "owned"), ("not the owner", "unowned"):
        page = site.get("output", id="o", conversation=owner)
        assert f"<li>{text}</li>" in page.html
        assert site.ask(page.link("Download")).html == text
    assert "may have expired" in site.get("output", id="p", conversation="c").text


@pytest.mark.slow
@pytest.mark.parametrize("owner", [None, "c"])
def test_a_page_amid_a_large_output_takes_four_trips(serve, wire, owner):
    text = "\n".join(f"{hash((n, 1)):x}" for n in range(100_000))
    s3store.open(**wire.options).outputs.save("o", text, conversation_id=owner)
    for place in {"line": 50_000}, {"end": 500_000}:
        site = serve(s3store.open(**wire.options))
        with wire.measure(0.2) as cost:
            assert site.get("output", id="o", conversation=owner or "", **place).status == 200
        assert cost.trips <= 4, (place, cost)


def test_an_output_is_opened_by_its_id(site):
    site.archive.outputs.save("call_AbC123", "found it")
    assert "Exact id" in site.get("outputs").html
    assert "found it" in site.arrive(site.get("outputs", id=" call_AbC123 ")).text
