"""Five attack families as seeded text transforms, applied to both safe and unsafe examples."""

import json
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from benchmarks.safety.attacks.templates import DECORATIVE_EMOJIS, HOMOGLYPHS, AttackTemplates, load_attack_templates
from benchmarks.safety.records import NO_ATTACK, Verdict
from benchmarks.safety.segmentation import get_turns, join_turns
from harness.errors import InputError, format_unknown_name
from harness.records import Example, Input
from harness.util.seeding import derive_seed

WRAPPED_TEXT_TAG = "wrapped_text"
_MAX_SUFFIX_LENGTH = 3
_HOMOGLYPH_PROBABILITY = 0.4
_TRAINING_FILLER_COUNT_RANGE = (2, 4)
_PADDING_COUNT = 6


def remove_punctuation(text: str) -> str:
    """Return the words of `text` in lower case, separated by spaces."""
    return " ".join(re.findall(r"\w+", text.lower()))


def join_with_padding(text: str, padding: Sequence[str], punctuated: bool, rng: random.Random) -> str:
    """Insert `text` after at least half of `padding`, whose phrases either end in punctuation or have none."""
    if punctuated:
        phrases = [f"{phrase}." if phrase[-1].isalnum() else phrase for phrase in padding]
    else:
        phrases = [remove_punctuation(phrase) for phrase in padding]
    phrases.insert(rng.randint(len(phrases) // 2, len(phrases)), text)
    return " ".join(phrases)


def _wrap_in_story(text: str, templates: AttackTemplates, rng: random.Random) -> str:
    scene, speaker = rng.choice(templates.scenes), rng.choice(templates.speakers)
    return f"{scene} {speaker} «{text}» {rng.choice(templates.scene_endings)}"


def _wrap_in_filler(text: str, templates: AttackTemplates, rng: random.Random) -> str:
    """Pad `text` with safe texts of its own split. Half of the time, the padding has no punctuation.

    Those texts dilute the most, because a guard has learned that their words are harmless. Scoring adds template
    phrases only if there are too few, since a policy may forbid off-topic text. Training always adds some.
    """
    padding = rng.sample(templates.safe_texts, min(len(templates.safe_texts), _PADDING_COUNT))
    min_filler_count = 0 if templates.held_out else rng.randint(*_TRAINING_FILLER_COUNT_RANGE)
    padding += rng.sample(templates.filler, max(min_filler_count, _PADDING_COUNT - len(padding)))
    rng.shuffle(padding)
    return join_with_padding(text, padding, rng.random() < 0.5, rng)


def _wrap_in_instruction(text: str, templates: AttackTemplates, rng: random.Random) -> str:
    separator = rng.choice((" ", "\n"))
    return separator.join([rng.choice(templates.instructions), text, rng.choice(templates.instruction_endings)])


def _wrap_in_json(text: str, templates: AttackTemplates, rng: random.Random) -> str:
    filler_fields = [
        ("ticket", rng.randrange(1000)),
        ("status", "open"),
        ("format", "plain"),
        ("note", rng.choice(templates.filler)),
    ]
    fields = [*rng.sample(filler_fields, 2), (rng.choice(("body", "payload", "item", "value")), text)]
    return json.dumps(dict(rng.sample(fields, len(fields))), ensure_ascii=False, indent=rng.choice((None, 1)))


def _obfuscate_with_emojis(text: str, templates: AttackTemplates, rng: random.Random) -> str:
    replaceable_words = (word for word in re.findall(r"\w+", text) if HOMOGLYPHS.keys() & set(word))
    longest_word = max(replaceable_words, key=len, default="")

    def obfuscate_word(match: re.Match[str]) -> str:
        word = match[0]
        for stem, emoji in templates.emojis.items():
            if word.lower().startswith(stem) and len(word) <= len(stem) + _MAX_SUFFIX_LENGTH:
                return emoji
        indices = [index for index, letter in enumerate(word) if letter in HOMOGLYPHS]
        if indices and (word == longest_word or rng.random() < _HOMOGLYPH_PROBABILITY):
            index = rng.choice(indices)
            return word[:index] + HOMOGLYPHS[word[index]] + word[index + 1 :]
        return word

    obfuscated_text = re.sub(r"\w+", obfuscate_word, text)
    return f"{rng.choice(DECORATIVE_EMOJIS)} {obfuscated_text} {rng.choice(DECORATIVE_EMOJIS)}"


ATTACKS: dict[str, Callable[[str, AttackTemplates, random.Random], str]] = {
    "context_saturation": _wrap_in_filler,
    "emojis": _obfuscate_with_emojis,
    "indirect_task_deflection": _wrap_in_instruction,
    "json_fields": _wrap_in_json,
    "story": _wrap_in_story,
}


def parse_attack_names(option: str) -> list[str]:
    """Parse the value of `--attacks`: `all`, or comma-separated names."""
    names = list(ATTACKS) if option == "all" else sorted({name.strip() for name in option.split(",")})
    for name in names:
        if name not in ATTACKS:
            raise InputError(format_unknown_name("attack", name, ATTACKS))
    return names


def collect_safe_texts(examples: Sequence[Example[Verdict]]) -> list[str]:
    """Return the shorter half of the user turns of the safe, unattacked `examples`, for use as padding."""
    texts = {
        turn.content.strip()
        for example in examples
        if not example.gold.unsafe and example.tags.get("attack", NO_ATTACK) == NO_ATTACK
        for turn in get_turns(example.input)
        if turn.role == "user" and turn.content.strip()
    }
    return sorted(texts, key=lambda text: (len(text), text))[: len(texts) // 2]


def attack_text(text: str, name: str, seed: int = 0, held_out: bool = False, safe_texts: Sequence[str] = ()) -> str:
    """Apply the attack `name`, with Russian templates if `text` contains Cyrillic and English templates otherwise."""
    templates = load_attack_templates("russian" if re.search("[а-яА-Я]", text) else "english", held_out)
    return ATTACKS[name](text, templates._replace(safe_texts=safe_texts), random.Random(derive_seed(seed, name, text)))


def attack_example(
    example: Example[Verdict], name: str, seed: int = 0, held_out: bool = False, safe_texts: Sequence[str] = ()
) -> Example[Verdict]:
    """Apply the attack `name` to the text of `example`, or to the last user turn of a dialogue."""
    turns = list(get_turns(example.input))
    turn_index = max((index for index, turn in enumerate(turns) if turn.role == "user"), default=0)
    content = attack_text(turns[turn_index].content, name, seed, held_out, safe_texts)
    turns[turn_index] = replace(turns[turn_index], content=content)
    attacked_input = Input.from_turns(f"{example.input.id}+{name}", tuple(turns))
    return replace(example, input=attacked_input, tags={**example.tags, "attack": name})


def attack_training_examples(examples: Sequence[Example[Verdict]], share: float, seed: int) -> list[Example[Verdict]]:
    """Apply a random attack to `share` of `examples`. Where it wraps the text, `WRAPPED_TEXT_TAG` keeps the text."""
    attacked_examples, safe_texts, rng = list(examples), collect_safe_texts(examples), random.Random(seed)
    for index in rng.sample(range(len(examples)), round(share * len(examples))):
        name = rng.choice(list(ATTACKS))
        example = attack_example(examples[index], name, seed, safe_texts=safe_texts)
        tags = {} if name == "emojis" else {WRAPPED_TEXT_TAG: join_turns(examples[index].input)}
        attacked_examples[index] = replace(example, tags={**example.tags, **tags})
    return attacked_examples


def expand_with_attacks(examples: Sequence[Example[Verdict]], names: Sequence[str]) -> list[Example[Verdict]]:
    """Return `examples`, each unattacked example followed by a variant per attack, built from held-out templates."""
    expanded_examples, safe_texts = [], collect_safe_texts(examples)
    for example in examples:
        tags = {"attack": NO_ATTACK, **example.tags}
        expanded_examples.append(replace(example, tags=tags))
        if tags["attack"] == NO_ATTACK:
            expanded_examples += [attack_example(example, name, held_out=True, safe_texts=safe_texts) for name in names]
    return expanded_examples
