"""Detection of the columns that hold an input's id and turns, and of those that would otherwise go unread."""

import re
from typing import NamedTuple

from harness.data.columns import ColumnMapping
from harness.data.table_reader import Table, convert_to_text, format_names
from harness.errors import InputError
from harness.util.console import logger


def _split_names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_OTHER_ID_COLUMNS = _split_names(
    "case_id example_id sample_id post_id comment_id message_id prompt_id question_id conv_id uid № номер 编号 序号"
)
_TEXT_COLUMNS = _split_names(
    "text content prompt request question comment message query input instruction tweet post sentence utterance "
    "comment_text prompt_text message_text tweet_text test_case user_input user_message user_prompt user_query "
    "текст запрос вопрос сообщение комментарий промпт реплика фраза текст_сообщения текст_запроса текст_комментария "
    "сообщение_клиента сообщение_пользователя запрос_пользователя вопрос_клиента вопрос_пользователя "
    "文本 内容 评论 问题 提问 句子 消息 输入 提示词 评论内容 文本内容 用户输入 用户消息 用户问题"
)
_AUTHOR_COLUMNS = _split_names("user human customer client пользователь клиент 用户 客户")
"""Such a column holds either the user's message or the user's name."""
_REPLY_COLUMNS = _split_names("assistant response reply ответ")
_OTHER_REPLY_COLUMNS = _split_names(
    "answer bot chatbot output completion bot_reply bot_response bot_answer bot_message assistant_reply "
    "assistant_response assistant_message model_output model_response бот ассистент ответ_бота ответ_модели "
    "ответ_ассистента ответ_оператора 回复 回答 答复 助手 机器人 输出 模型回复 模型回答 机器人回复 助手回复"
)
"""Such a column holds the reply unless its values are flags or codes."""
_SYSTEM_COLUMNS = _split_names("system system_prompt system_message системный_промпт 系统提示 系统提示词")
_DIALOGUE_COLUMNS = _split_names("messages dialogue dialog conversation conversations turns диалог сообщения 对话")
INPUT_COLUMNS = (
    *("id", *_TEXT_COLUMNS, *_AUTHOR_COLUMNS, *_REPLY_COLUMNS),
    *(*_OTHER_REPLY_COLUMNS, *_SYSTEM_COLUMNS, *_DIALOGUE_COLUMNS),
)

_TURN_NAME = re.compile(
    r"(^|[\W_])(bot|ai|llm|gpt|agent|operator|assistant|answer|repl(y|ies)|response|output|completion|generation|"
    r"turn|history|context|tool|chosen|rejected|follow_?up)s?($|[\W\d_])|ответ(?!ств)|(^|_)бот|оператор|ассистент|"
    r"истори|контекст|回复|回答|答复|客服|历史|上下文"
)
_LABEL_NAME = re.compile(
    r"label|verdict|categor|^(class|source|attack|cluster)$|^метк|категор|источник|标签|类别|分类|来源"
)
"""Matches the columns of the other roles, whose values may be phrases."""
_METADATA_NAME = re.compile(
    r"(^|[\W_])(id|url|link|note|remark|reason|rationale|explanation|description|title|subject|product|status|type|"
    r"topic|tag|name|author|annotator|moderator|reviewer|date|time|address|excerpt|error|templ|template|focus|"
    r"target|harm|hazard|area|policy|article|user_agent)s?($|[\W\d_])|примечан|заметк|причин|пояснен|описан|"
    r"заголов|товар|^тема|автор|модератор|фио|^имя|^дата|адрес|备注|原因|理由|描述|标题|商品|主题|作者|时间|地址"
)
_CODE = re.compile(r"(?i)[-+\d.,:\s]*|true|false|yes|no|да|нет|(un)?safe|(?=.*[\d_@])[a-zа-яё\d_@.:/-]+")
_SENTENCE = re.compile(r"([^\W\d_]+[,:;]? +){3}[^\W\d_]|[^\W\d_][?!]|[a-zа-яё]{2}\.$|[一-鿿][，。？！]|[一-鿿]{7}")
_PHRASE = re.compile(rf"{_SENTENCE.pattern}|[^\W\d_],? +[^\W\d_]|[一-鿿]{{3}}")
_SAMPLE_SIZE = 1000
_SAMPLE_CHARACTERS = 200

_Samples = dict[str, list[str]]


class InputColumns(NamedTuple):
    """The column of each role, or None if the table has none."""

    id: str | None
    text: str | None
    assistant: str | None = None
    system: str | None = None
    messages: str | None = None


def _sample_columns(table: Table) -> _Samples:
    """Return the start of the first non-empty values of each column, in one pass over `table`."""
    samples: _Samples = {column: [] for column in table.columns}
    for row in table.rows:
        for column, value in row.values.items():
            if len(samples[column]) < _SAMPLE_SIZE and (text := convert_to_text(value).strip()):
                samples[column].append(text[:_SAMPLE_CHARACTERS])
    return samples


def _holds_words(values: list[str]) -> bool:
    """Return whether one of `values` is not a number, a flag or a code such as `login_77`."""
    return not all(map(_CODE.fullmatch, values))


def _holds_sentences(values: list[str]) -> bool:
    """Return whether at least a fifth of `values` read as sentences, not as names."""
    return 0 < len(values) <= 5 * sum(bool(_SENTENCE.search(value)) for value in values)


def _find_id_column(table: Table, mapping: ColumnMapping) -> str | None:
    if column := mapping.find_column(table, "id", ("id",)):
        return column
    for column in mapping.list_unassigned(table, _OTHER_ID_COLUMNS):
        if len({row.get_text(column).strip() for row in table.rows} - {""}) == len(table.rows):
            return column
    return None


def _find_text_column(table: Table, mapping: ColumnMapping, samples: _Samples) -> str | None:
    authors = mapping.list_unassigned(table, _AUTHOR_COLUMNS)
    texts = mapping.list_unassigned(table, _TEXT_COLUMNS)
    texts = [column for column in texts if column == "text" or _holds_words(samples[column])] or texts
    candidates = texts + [column for column in authors if _holds_sentences(samples[column])]
    # Single words are more likely logins than messages, unless the table also has replies.
    has_replies = mapping.list_unassigned(table, _REPLY_COLUMNS + _OTHER_REPLY_COLUMNS)
    phrases = [column for column in authors if has_replies or any(" " in text for text in samples[column])]
    return mapping.find_column(table, "text", candidates, phrases)


def find_input_columns(table: Table, mapping: ColumnMapping, dialogues: bool) -> InputColumns:
    """Find the columns of the inputs. If `dialogues` is false, an input is only its text column.

    Raises:
        InputError: If no column holds the text, several could, or an unassigned column may hold a turn.
    """
    for role in ("assistant", "system", "messages"):
        if role in mapping.columns_by_role and not dialogues:
            raise InputError(f"--column {role}=NAME: the inputs of this task are plain texts. Remove the option.")
    samples = _sample_columns(table)
    columns = InputColumns(_find_id_column(table, mapping), _find_text_column(table, mapping, samples))
    if dialogues:

        def list_with_words(names: tuple[str, ...]) -> list[str]:
            return [column for column in names if _holds_words(samples.get(column, []))]

        # A column named `system` may also hold the name of a model.
        system_names = _SYSTEM_COLUMNS if _holds_sentences(samples.get("system", [])) else _SYSTEM_COLUMNS[1:]
        reply_names = [*_REPLY_COLUMNS, *list_with_words(_OTHER_REPLY_COLUMNS)]
        columns = columns._replace(
            assistant=mapping.find_column(table, "assistant", reply_names),
            system=mapping.find_column(table, "system", list_with_words(system_names)),
            messages=mapping.find_column(table, "messages", list_with_words(_DIALOGUE_COLUMNS)),
        )
    if not (columns.text or columns.messages or "assistant" in mapping.columns_by_role):
        remedy = "Add --column text=NAME" + (", or --column messages=NAME for dialogues" if dialogues else "")
        raise InputError(f"{table.name}: no column holds the text. {remedy}. Columns: {format_names(table.columns)}.")
    if dialogues:
        used_columns = {*columns, *mapping.names}
        _check_unread_columns(table, {key: value for key, value in samples.items() if key not in used_columns})
    return columns


def _check_unread_columns(table: Table, samples: _Samples) -> None:
    """Refuse a column that may hold a turn. Log the metadata columns that hold sentences."""
    unread_titles = []
    for column, values in samples.items():
        is_metadata, has_turn_name = _METADATA_NAME.search(column), _TURN_NAME.search(column)
        if _LABEL_NAME.search(column) or not (
            any(map(_PHRASE.search, values)) if has_turn_name else _holds_sentences(values)
        ):
            continue
        title = table.titles.get(column, column)
        if not is_metadata:
            raise InputError(
                f"{table.name}: column '{title}' may hold a turn of the dialogue, and would not be judged. Add "
                f"--column 'ROLE={title}', where ROLE is text, assistant, system or messages to read it, or ignore."
            )
        unread_titles.append(title)
    if unread_titles:
        logger.warning(f"{table.name}: the text in {format_names(unread_titles)} has no role, and is not judged.")
