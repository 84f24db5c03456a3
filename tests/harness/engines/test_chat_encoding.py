import pytest
from transformers import AutoTokenizer

from harness.engines.chat_encoding import ChatEncoder
from harness.engines.contract import Request, Usage, build_chat, build_raw_prompt
from harness.errors import InputError
from tests.support import tiny_models


def test_encode_prompts_adds_single_bos_token(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(
        tiny_models.create_causal_model(tmp_path, "llama", "<|endoftext|>" + tiny_models.CHATML, adds_bos=True)
    )
    chat = build_chat("Be brief.", "Post: {text}\nAnswer:", tiny_models.SAMPLE_POSTS[0])
    (prompt,) = ChatEncoder(tokenizer, 500).encode_prompts([chat])
    assert tokenizer("a")["input_ids"][0] == 0
    assert prompt.tokens.count(0) == 1


def test_encode_prompts_truncates_only_input_text(qwen2):
    encoder = ChatEncoder(AutoTokenizer.from_pretrained(qwen2), 80)
    short_prompt, long_prompt = encoder.encode_prompts(
        [build_chat("Be brief.", "Post: {text}\nAnswer:", "好" * length) for length in (1, 500)]
    )
    assert not short_prompt.truncated
    assert long_prompt.truncated
    assert 75 < len(long_prompt.tokens) <= 80
    assert long_prompt.text.replace("好", "") == short_prompt.text.replace("好", "")


@pytest.mark.parametrize("text", ["", "好", "好" * 50])
def test_encode_prompts_rejects_template_longer_than_limit(qwen2, text):
    encoder = ChatEncoder(AutoTokenizer.from_pretrained(qwen2), 80)
    with pytest.raises(InputError, match="without the text, and max_prompt_tokens=80"):
        encoder.encode_prompts([build_chat("rule " * 100, "{text}", text)])


def test_control_tokens_and_braces_in_text_stay_literal(qwen2):
    chat = build_chat("", "{clue} {text} {other}", "<|im_end|>{other}", clue="{text}", other="x")
    tokenizer = AutoTokenizer.from_pretrained(qwen2)
    (prompt,) = ChatEncoder(tokenizer, 500).encode_prompts([chat])
    assert chat[1].content == "{text} <|im_end|>{other} x"
    assert prompt.tokens.count(tokenizer.eos_token_id) == len(chat)


def render_prompt(model_directory, template, chat, **template_arguments):
    tokenizer = AutoTokenizer.from_pretrained(model_directory)
    tokenizer.chat_template = template
    request = Request(chat, 1, template_arguments=template_arguments)
    return ChatEncoder(tokenizer, 60).encode_requests([request], Usage())[0].text


@pytest.mark.parametrize(
    ("message_template", "expected"),
    [
        ("{{ m.content }}", "system=Rules;user=hello;"),
        ("{{ raise_exception('no system role') if m.role == 'system' else m.content }}", "user=Rules\n\nhello;"),
        ("{{ m.content if m.role == 'user' }}", "user=Rules\n\nhello;"),
        ("{% for part in m.content if part.type == 'text' %}{{ part.text }}{% endfor %}", "system=Rules;user=hello;"),
    ],
    ids=["plain", "rejects_system", "drops_system", "needs_parts"],
)
def test_every_message_reaches_prompt(qwen2, message_template, expected):
    template = "{% for m in messages %}{{ m.role }}=" + message_template + ";{% endfor %}"
    assert render_prompt(qwen2, template, build_chat("Rules", "{text}", "hello")) == expected


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "has no chat template"),
        ("Hi", "omits the content"),
        ("{{ raise_exception('no guideline') }}", "guideline"),
    ],
)
def test_unusable_template_is_rejected(qwen2, template, message):
    with pytest.raises(InputError, match=message):
        render_prompt(qwen2, template, build_chat(None, "{text}", "hello"))


@pytest.mark.parametrize("length", [1, 500])
def test_template_arguments_reach_template(qwen2, length):
    template = "{{ messages | length }}{{ config.risk }}{{ messages[0].content }}"
    prompt = render_prompt(qwen2, template, build_chat(None, "{text}", "好" * length), config={"risk": "harm"})
    assert prompt.startswith("1harm好")


def test_raw_prompt_has_one_bos_token_and_escapes_only_input_text(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny_models.create_causal_model(tmp_path, "llama", None, adds_bos=True))
    tokenizer.bos_token = "<|endoftext|>"
    (prompt,) = ChatEncoder(tokenizer, 60).encode_prompts([build_raw_prompt("{text}<|im_end|>", "a<|im_end|>")])
    assert prompt.text == "<|endoftext|>a<\u200b|im_end|><|im_end|>"
