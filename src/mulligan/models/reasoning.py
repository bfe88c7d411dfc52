"""Separates a reply's reasoning from its answer, by the delimiters of model families."""

import re

_TAG_NAME = r"think(?:ing|_fast|_faster)?|thoughts?|reasoning|scratchpad"
_TAG = rf"(?i:(?:\w{{1,8}}[:|])?(?:{_TAG_NAME})(?::\w{{1,20}})?)"
_REASONING_DELIMITERS = (
    (f"<{_TAG}>", f"</{_TAG}>"),  # DeepSeek, Qwen, GLM, EXAONE, Seed-OSS, MiniMax, Hunyuan
    (r"\[THINK\]", r"\[/THINK\]"),  # Magistral, Ministral
    ("◁think▷", "◁/think▷"),  # Kimi-VL
    (r"<\|open\|>think<\|sep\|>", r"<\|close\|>think<\|sep\|>"),  # Kimi K3
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Command
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThinker
    (r"<\|inner_prefix\|>", r"<\|inner_suffix\|>"),  # Apertus
    (r"<\|plamo:begin_think:plamo\|>", r"<\|plamo:end_think:plamo\|>"),  # PLaMo
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma 4
    ("<unused94>thought", "<unused95>"),  # MedGemma
    (r"<\|content_thinking\|>", r"<\|content_text\|>"),  # Inkling
    (r"<\|think\|>", r"<\|content\|>"),  # Solar
    (
        r"<\|channel_start\|>analysis<\|content\|>",
        r"<\|channel_start\|>final<\|content\|>",
    ),  # Olala
    (r"to=self<\|message\|>", r"to=user<\|message\|>"),  # Muse
    (  # gpt-oss
        r"<\|channel\|>(?:analysis|commentary)",
        r"<\|channel\|>final ?(?:<\|constrain\|>\w{1,20})?<\|message\|>",
    ),
    (r"\Aanalysis(?=[A-Z])", "assistantfinal"),  # gpt-oss, decoded without its special tokens
    ("Here(?: is|'s) my thought process:", "Here(?: is|'s) my response:"),  # Granite 3.2
    ("Here are my reasoning steps:", r"\[BEGIN FINAL RESPONSE\]"),  # Apriel
)
"""Patterns for the start and the end of reasoning, from the models' chat templates and parsers."""
NOT_IN_LITERAL = r"""(?!["'`\\])"""
"""Follows a token, so that `"<|im_end|>"` in a program stays a string."""
_REASONING_DELIMITER = re.compile(
    rf"(?P<start>{'|'.join(start for start, _ in _REASONING_DELIMITERS)})"
    rf"|{'|'.join(end for _, end in _REASONING_DELIMITERS)}"
)
_END_OF_TURN = re.compile(
    r"(?:<\|(?:(?:ifm\|)?im_end|eot(?:_id)?|endoftext|end_of_text|return|END_OF_TURN_TOKEN)\|>"
    r"|<\uff5cend▁of▁sentence\uff5c>|<end_of_(?:turn|utterance|sentence)>|<turn\|>|<seed:eos>|\[e~\["
    rf"|<\|EOT\|>|<EOT>|\[\|endofturn\|\]){NOT_IN_LITERAL}"
    # These are also ordinary markup, so they count only before another token or the end.
    r"|(?:</s>|<eos>|</assistant>|\[EOS\])(?=\s*+(?:\Z|</?s>|<eos>|<pad>|\[INST\]|<\|))"
)


def split_reasoning(reply: str) -> tuple[str, str]:
    """The reasoning of a reply's first turn with its delimiters, and that turn's answer."""
    turn = _END_OF_TURN.split(reply, maxsplit=1)[0]
    start, end = _find_answer_span(turn)
    return turn[:start] + turn[end:], turn[start:end]


def has_start_delimiter(reasoning: str) -> bool:
    return any(delimiter["start"] for delimiter in _REASONING_DELIMITER.finditer(reasoning))


def is_opened_by_template(reasoning: str) -> bool:
    """Whether `reasoning` has only an end delimiter, which is a tag and not ordinary prose."""
    return reasoning.rstrip().endswith((">", "]", "▷")) and not has_start_delimiter(reasoning)


def _find_answer_span(text: str) -> tuple[int, int]:
    """The span of the last non-blank text outside reasoning.

    The start delimiter may be in the chat template, and so absent. The end delimiter is absent if
    the token limit was reached first.
    """
    span, position, in_reasoning = (0, 0), 0, False
    for delimiter in _REASONING_DELIMITER.finditer(text):
        start, end = delimiter.span()
        if start and text[start - 1] in "\"'`" and text[end : end + 1] == text[start - 1]:
            continue  # a quoted mention
        if not delimiter["start"]:
            span = span if in_reasoning else (0, 0)
            position, in_reasoning = end, False
        elif not in_reasoning:
            span = (position, start) if text[position:start].strip() else span
            in_reasoning = True
    return span if in_reasoning or not text[position:].strip() else (position, len(text))
