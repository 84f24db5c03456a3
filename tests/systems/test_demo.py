import harness


def test_demo_falls_back_to_sample_task_without_data(cli, monkeypatch, bert, qwen2):
    tiny_model_overrides = {
        "tfidf": {},
        "span_encoder": {"model": bert},
        "srag_mav": {"model": qwen2, "sft.pruning.layers": "-+", "retrieval.model": bert, "voting.threshold": 2},
    }
    original_run, calls = harness.run, []

    def run_with_tiny_models(system, task, *, overrides, **options):
        calls.append((system, task))
        return original_run(system, task, overrides=overrides | tiny_model_overrides[system], **options)

    monkeypatch.setattr(harness, "run", run_with_tiny_models)
    result = cli("demo")
    assert result.status == 0, result.err
    assert calls == [(system, "toxicn_sample") for system in tiny_model_overrides]
    assert "uses the bundled task toxicn_sample" in result.err
    assert "Sample: " in result.out
    # The last line suggests a command that also names span_encoder.
    assert "span_encoder" in "\n".join(result.out.splitlines()[:-1])
