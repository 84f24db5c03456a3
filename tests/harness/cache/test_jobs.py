from harness.cache.jobs import run_cached_jobs


def run_doubling_jobs(path, jobs, key):
    """Return the results, and the jobs that were not served from the log."""
    executed_jobs = []

    def run_batch(batch):
        executed_jobs.extend(batch)
        return [2 * job for job in batch]

    return run_cached_jobs(path, "Doubling", jobs, key, run_batch), executed_jobs


def test_run_cached_jobs_repeats_only_truncated_and_new_jobs(tmp_path):
    path = tmp_path / "cache" / "jobs.jsonl"
    run_doubling_jobs(path, range(40), "key")
    path.write_bytes(path.read_bytes()[:-3])
    results, executed_jobs = run_doubling_jobs(path, range(41), "key")
    assert results == list(range(0, 82, 2))
    assert executed_jobs == [39, 40]
    assert run_doubling_jobs(path, range(41), "key")[1] == []


def test_run_cached_jobs_repeats_jobs_under_another_key(tmp_path):
    run_doubling_jobs(tmp_path / "jobs.jsonl", [1, 2], "key")
    assert run_doubling_jobs(tmp_path / "jobs.jsonl", [1, 2], "other")[1] == [1, 2]
