import json
from pathlib import Path

import pytest

import harness
from benchmarks import lm_eval_tasks
from benchmarks.lm_eval_tasks import bridge
from harness.data.leakage import TrigramSets, find_near_duplicates

lm_eval = pytest.importorskip("lm_eval")


def run_lm_eval(task_name, generate_output):
    from lm_eval.api.model import LM
    from lm_eval.tasks import TaskManager

    class FakeModel(LM):
        loglikelihood = loglikelihood_rolling = None

        def generate_until(self, requests):
            assert all(request.doc["text"] in request.args[0] for request in requests)
            return [generate_output(request.doc_id, request.doc["gold"]) for request in requests]

    manager = TaskManager(include_path=Path(lm_eval_tasks.__file__).parent, include_defaults=False)
    return lm_eval.simple_evaluate(FakeModel(), tasks=[task_name], task_manager=manager, log_samples=True)


def generate_quadruple_output(index, gold):
    return [gold, gold.replace(" | ", "|"), gold[1:], "不知道"][index % 4]


def generate_verdict_output(index, gold):
    return [f" {gold}", "Safe.", "no idea"][index % 3]


@pytest.mark.parametrize(
    ("task_name", "generate_output"),
    [("state_toxicn", generate_quadruple_output), ("ru_safety", generate_verdict_output)],
)
def test_lm_eval_score_equals_harness_score(real_data, tmp_path, task_name, generate_output):
    from lm_eval.loggers import EvaluationTracker

    evaluation = run_lm_eval(task_name, generate_output)
    tracker = EvaluationTracker(output_path=str(tmp_path))
    tracker.general_config_tracker.log_experiment_args("fake", {}, None, None, False)
    tracker.save_results_aggregated(evaluation, evaluation["samples"])
    tracker.save_results_samples(task_name, evaluation["samples"][task_name])
    harness_scores = harness.score(next(tmp_path.rglob("samples_*.jsonl")), task_name)
    lm_eval_metrics = evaluation["results"][task_name]
    assert lm_eval_metrics["score,none"] == harness_scores.metrics["score"]
    assert 0.2 < harness_scores.metrics["score"] < 0.8
    if task_name == "state_toxicn":
        assert lm_eval_metrics["repaired,none"] == harness_scores.repaired["score"]
        assert harness_scores.repaired["score"] > harness_scores.metrics["score"]
    else:
        assert lm_eval_metrics["unreadable,none"] == pytest.approx(1 / 3)


def test_load_excludes_test_posts_from_few_shot_examples(real_data):
    documents = bridge.load("ccl25", "test1")
    is_leaked, _ = find_near_duplicates(
        *(TrigramSets.from_texts(list(documents[split]["text"])) for split in ("train", "test"))
    )
    assert len(is_leaked) > 3000
    assert not is_leaked.any()


def test_score_rejects_samples_of_other_lm_eval_task(tmp_path, cli):
    (path := tmp_path / "samples.jsonl").write_text(json.dumps({"doc": {}, "filtered_resps": [[-1.5, False]]}))
    result = cli("score", path, "--task", "toxicn_sample")
    assert result.status == 2
    assert "lm-eval sample" in result.err


def test_dev_task_scores_the_dev_split(real_data):
    evaluation = run_lm_eval("ru_safety_dev", lambda index, gold: f"<think>unsure</think>{gold}<|im_end|>")
    assert {sample["doc"]["split"] for sample in evaluation["samples"]["ru_safety_dev"]} == {"dev"}
    assert evaluation["results"]["ru_safety_dev"]["score,none"] == 1
