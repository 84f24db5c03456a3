import math
from collections import Counter
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from harness.config.engine import EngineSettings
from harness.engines.chat_encoding import CHAT_TEMPLATES
from harness.engines.contract import (
    FieldConstraint,
    LabelRequest,
    Message,
    OutputConstraint,
    Request,
    Usage,
    build_chat,
    open_engine,
)
from harness.engines.local import prefix_cache
from harness.engines.local.engine import TransformersEngine
from harness.errors import EngineError, InputError
from harness.util.reasoning import strip_reasoning
from tests.support.tiny_models import CHATML, SAMPLE_POSTS, create_causal_model

CHATS = [build_chat("Be brief.", "Post: {text}\nAnswer:", post) for post in SAMPLE_POSTS[:12]]
CONSTRAINT = OutputConstraint((FieldConstraint(substring_of=SAMPLE_POSTS[0]), FieldConstraint(choices=("yes", "no"))))


def create_engine(model, usage=None, **settings):
    return TransformersEngine(EngineSettings(dtype="float32", **settings), model, usage or Usage())


def load_reference(model_directory):
    return AutoModelForCausalLM.from_pretrained(model_directory), AutoTokenizer.from_pretrained(model_directory)


def tokenize_chat(tokenizer, chat, suffix=""):
    messages = [{"role": message.role, "content": message.content} for message in chat]
    text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    return tokenizer(text + suffix, return_tensors="pt")


def inject_attention_options(engine, **options):
    """Make the first attention layer pass `options` to the attention function."""
    engine.model.model.layers[0].self_attn.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | options), with_kwargs=True
    )


@pytest.fixture(params=["qwen2", "qwen3", "llama"])
def model_directory(request, tmp_path):
    return create_causal_model(tmp_path, request.param, initializer_range=0.3)


def test_generate_greedy_matches_transformers(model_directory):
    model, tokenizer = load_reference(model_directory)
    requests = [Request(chat, 5 + 8 * index) for index, chat in enumerate(CHATS)]
    for request, (completion,) in zip(requests, create_engine(model_directory).generate(requests), strict=True):
        inputs = tokenize_chat(tokenizer, request.chat)
        output_ids = model.generate(**inputs, max_new_tokens=request.max_tokens, do_sample=False)
        expected_ids = output_ids[0, inputs["input_ids"].shape[1] :]
        assert completion.raw == tokenizer.decode(expected_ids).removesuffix("<|im_end|>")
        assert completion.cut_off == (expected_ids[-1] != tokenizer.eos_token_id)


def test_score_labels_matches_forward_pass_per_label(model_directory):
    model, tokenizer = load_reference(model_directory)
    labels = ("safe", "unsafe", "unsafe\nself_harm\n", "unsafe\nsexual\n")
    results = create_engine(model_directory).score_labels([LabelRequest(chat, labels) for chat in CHATS])
    for chat, scores in zip(CHATS, results, strict=True):
        prompt_length = tokenize_chat(tokenizer, chat)["input_ids"].shape[1]
        for label, actual in zip(labels, scores.log_probabilities, strict=True):
            input_ids = tokenize_chat(tokenizer, chat, label)["input_ids"]
            log_probabilities = model(input_ids).logits[0, prompt_length - 1 : -1].log_softmax(-1)
            expected = log_probabilities.gather(1, input_ids[0, prompt_length:, None]).sum().item()
            assert actual == pytest.approx(expected, abs=1e-3)


def test_only_ranked_label_is_scored_on_shortest_unique_prefix(qwen2):
    verdicts, categories = ("safe", "unsafe"), ("unsafe\n1 and more", "unsafe\n2", "unsafe\n2\n3 and more")
    ranked_scores, prefix_scores = create_engine(qwen2).score_labels(
        [
            LabelRequest(CHATS[0], (*verdicts, *categories), only_ranked=categories),
            LabelRequest(CHATS[0], (*verdicts, "unsafe\n1", "unsafe\n2", "unsafe\n2\n")),
        ]
    )
    assert ranked_scores.log_probabilities == pytest.approx(prefix_scores.log_probabilities, abs=1e-4)


@pytest.mark.parametrize("temperature", [0, 0.4])
def test_generate_is_invariant_to_batch_size_and_order(qwen2, temperature):
    requests = [Request(chat, 12, temperature, range(4), seed=index) for index, chat in enumerate(CHATS)]
    expected = create_engine(qwen2).generate(requests)
    unbatched_engine = create_engine(qwen2, batch_tokens=1)
    assert unbatched_engine.generate(requests[::-1])[::-1] == expected
    assert unbatched_engine.generate([replace(requests[3], samples=range(2, 4))]) == [expected[3][2:]]


def test_generate_batches_greedy_sampled_and_constrained_requests(qwen2):
    options = [
        {},
        {"temperature": 1.5, "samples": range(3)},
        {"temperature": 0.5, "samples": range(5), "constraint": CONSTRAINT},
    ]
    requests = [Request(chat, 12, **options[index % 3]) for index, chat in enumerate(CHATS)]
    assert create_engine(qwen2).generate(requests) == create_engine(qwen2, batch_tokens=1).generate(requests)


@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 1.0}, {"constraint": OutputConstraint((FieldConstraint(choices=("ab" * 30, "ba" * 30)),))}],
)
def test_deferring_long_sequences_saves_steps_and_preserves_outputs(qwen2, options):
    # Batches group similar cache sizes, so a short output needs a long prompt to share a batch with a long output.
    token_limits = [2, 2, 2, 2, 2, 2, 2, 30] * 4
    requests = [
        Request(build_chat("", "{text}", "x" * (8 + index - max_tokens // 4)), max_tokens, seed=index, **options)
        for index, max_tokens in enumerate(token_limits)
    ]
    expected = create_engine(qwen2).generate(requests)
    engine, forward_calls = create_engine(qwen2, batch_tokens=420), []
    engine.model.register_forward_hook(lambda *_: forward_calls.append(1))
    assert engine.generate(requests) == expected
    assert len(forward_calls) < 3 * 30


def test_samples_follow_model_distribution_and_share_prefill(qwen2):
    model, tokenizer = load_reference(qwen2)
    usage, input_ids = Usage(), tokenize_chat(tokenizer, CHATS[0])["input_ids"]
    probabilities = (model(input_ids).logits[0, -1] / 0.2).softmax(-1)
    expected = Counter()
    for token_id, probability in enumerate(probabilities.tolist()):
        expected[tokenizer.decode([token_id])] += probability
    (samples,) = create_engine(qwen2, usage).generate([Request(CHATS[0], 1, 0.2, range(4000))])
    counts = Counter(sample.raw for sample in samples)
    for text, probability in expected.most_common(3):
        assert counts[text] / 4000 == pytest.approx(probability, abs=0.025)
    assert usage.computed == input_ids.shape[1]


def test_score_labels_ignores_trailing_whitespace_with_lines_template(tmp_path):
    engine = create_engine(create_causal_model(tmp_path, "llama", CHAT_TEMPLATES["lines"]))
    requests = [LabelRequest(build_chat("s", "{text}", text), ("safe", "unsafe")) for text in ("hello", "hello \n")]
    expected, actual = engine.score_labels(requests)
    assert actual.log_probabilities == pytest.approx(expected.log_probabilities, abs=1e-4)


@pytest.mark.parametrize(
    ("raw", "expected"), [("<think>a</think>\nb", "b"), ("a</think>b", "b"), ("<think>never closed", ""), ("b", "b")]
)
def test_strip_reasoning_removes_think_blocks(raw, expected):
    assert strip_reasoning(raw) == expected


def test_score_labels_rejects_labels_with_identical_tokens(qwen2):
    # The tokenizer normalises to NFC, which makes these two labels identical.
    with pytest.raises(InputError, match="duplicate or empty token sequences"):
        create_engine(qwen2).score_labels([LabelRequest((Message("user", "a"),), ("\u00e9", "e\u0301"))])


def test_nan_logits_raise_engine_error(qwen2):
    engine = create_engine(qwen2)
    engine.model.lm_head.weight.data.fill_(torch.nan)
    with pytest.raises(EngineError, match="NaN"):
        engine.generate([Request(CHATS[0], 4)])
    with pytest.raises(EngineError, match="NaN"):
        engine.score_labels([LabelRequest(CHATS[0], ("safe", "unsafe"))])


def test_attention_bucketing_preserves_outputs(qwen2, monkeypatch):
    engine = create_engine(qwen2)
    chats = [build_chat("s", "{text}", "楼下的面馆" * length) for length in (40, 1, 17, 3, 8, 8)]

    def compute_outputs(min_savings):
        monkeypatch.setattr(prefix_cache, "_MIN_BUCKET_SAVINGS", min_savings)
        completions = engine.generate([Request(chat, 3 + 2 * index, 1.0, range(3)) for index, chat in enumerate(chats)])
        results = engine.score_labels([LabelRequest(chat, ("safe", "unsafe yes")) for chat in chats])
        return completions, [value for scores in results for value in scores.log_probabilities]

    bucketed_completions, bucketed_scores = compute_outputs(0)
    expected_completions, expected_scores = compute_outputs(10**9)
    assert bucketed_completions == expected_completions
    assert bucketed_scores == pytest.approx(expected_scores, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "value"), [("softcap", 50.0), ("s_aux", torch.zeros(4)), ("is_causal", False), ("future_option", 0)]
)
def test_unsupported_attention_option_is_rejected(qwen2, name, value):
    engine = create_engine(qwen2)
    inject_attention_options(engine, **{name: value})
    with pytest.raises(InputError, match=f"does not support: {name}"):
        engine.generate([Request(CHATS[0], 1)])


def test_unset_attention_option_is_accepted(qwen2):
    engine, requests = create_engine(qwen2), [Request(CHATS[0], 4)]
    expected = engine.generate(requests)
    inject_attention_options(engine, softcap=None, is_causal=True)
    assert engine.generate(requests) == expected


def test_whole_word_label_excludes_tokens_that_continue_it(qwen2):
    engine, tokenizer = create_engine(qwen2), AutoTokenizer.from_pretrained(qwen2)
    # The same distribution at every position. Half of it continues a word.
    probabilities = torch.full((engine.model.config.vocab_size,), 1e-9)
    for text, probability in {"a": 0.3, "b": 0.2, ".": 0.4, " ": 0.1}.items():
        probabilities[tokenizer.encode(text)] = probability
    engine.model.lm_head.register_forward_hook(lambda _, __, logits: probabilities.log().expand_as(logits))
    request = LabelRequest(CHATS[0], ("a", ".", "b"), only_ranked=("b",))
    prefix_scores, word_scores = engine.score_labels([request, replace(request, whole_words=True)])
    assert list(map(math.exp, prefix_scores.log_probabilities)) == pytest.approx([0.3, 0.4, 0.2], abs=1e-4)
    assert list(map(math.exp, word_scores.log_probabilities)) == pytest.approx([0.15, 0.4, 0.2], abs=1e-4)


def test_score_labels_copies_from_device_once_per_batch(qwen2, monkeypatch):
    engine, shapes, convert_to_list = create_engine(qwen2), [], torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda tensor: shapes.append(tensor.shape) or convert_to_list(tensor))
    engine.score_labels([LabelRequest(chat, ("safe", "unsafe\nspam"), whole_words=True) for chat in CHATS])
    assert len(shapes) == 1, shapes


def test_output_inside_reasoning_block_that_template_opens_is_not_an_answer(tmp_path):
    engine = create_engine(create_causal_model(tmp_path, "llama", CHATML + "<think>\n"))
    ((completion,),) = engine.generate([Request(CHATS[0], 4)])
    assert (completion.text, completion.cut_off) == ("", True)
    assert completion.raw


def test_setting_that_engine_ignores_is_reported(qwen2, caplog):
    open_engine(EngineSettings(name="transformers", batch_tokens=64, vllm={"tensor_parallel": 2}), qwen2, Usage())
    assert [message.split()[0] for message in caplog.messages if "has no effect" in message] == ["engine.vllm"]
