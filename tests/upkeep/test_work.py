import s3store


def test_no_job_reads_much_more_of_an_archive_that_outgrows_the_cache(world, noise, tmp_path):
    archive, cache = world.archive, 1_000_000
    archive.conversations.extend("c", [noise(2000) for _ in range(5000)])
    archive.stores.open("s").update({str(n): noise(10_000) for n in range(200)})
    archive.runs.save(s3store.Run(id="r"))
    for n in range(100):
        archive.runs.set_value("r", n, noise(20_000))
        archive.checkpoints.save("t", n, noise(20_000))
    archive.retention.set(keep_checkpoints=50)
    stored = sum(usage.bytes for usage in archive.du())
    for job in (
        lambda job: job.check(read_data=True),
        lambda job: job.export(tmp_path),
        lambda job: job.copy("memory://"),
        lambda job: job.gc(),
        lambda job: job.erase(),
    ):
        assert job(small := world.open(cache_bytes=cache)).ok
        assert small.stats().bytes_received < 2 * stored
