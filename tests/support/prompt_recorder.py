"""Records the prompts that an in-process model receives."""

from harness.engines.chat_encoding import ChatEncoder


def record_encoded_prompts(monkeypatch):
    """Return a list that receives every prompt that is encoded for a model, in training or inference."""
    recorded_prompts, encode_chats = [], ChatEncoder._encode_chats

    def record_prompts(*arguments):
        prompts = encode_chats(*arguments)
        recorded_prompts.extend(prompts)
        return prompts

    monkeypatch.setattr(ChatEncoder, "_encode_chats", record_prompts)
    return recorded_prompts
