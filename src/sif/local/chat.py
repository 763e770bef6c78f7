"""A model's chat template: the text of a conversation, with thinking turned off where it can be."""

import random
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from jinja2 import TemplateError

from sif.detection.text import CLOSES_REASONING, OPENS_REASONING
from sif.errors import InputError, first_line
from sif.responders.base import Turn

Message = dict[str, Any]

THINKING_SWITCHES = ("enable_thinking", "thinking")
THINKING_STARTS = re.compile("|".join(OPENS_REASONING), re.I)
THINKING_ENDS = re.compile("|".join(CLOSES_REASONING), re.I)
CLOCK = re.compile(r"""strftime_now\(\s*['"](.*?)['"]\s*\)""")  # how a template reads the date, in some format
FIRST_DAY = datetime(2025, 1, 1)
DAYS = 3650
PROBE = "What is this?"


class ChatTemplate:
    """`settings` turn thinking off, here and as a server's `chat_template_kwargs`."""

    def __init__(self, processor: Any) -> None:
        self.processor = processor
        self.settings: dict[str, Any] = {}
        named = processor.chat_template
        self.text: str = named.get("default", "") if isinstance(named, dict) else named
        self.is_dated = bool(CLOCK.search(self.text))
        self._check_shows_images()
        self.settings = {switch: False for switch in THINKING_SWITCHES if self._obeys(switch)}
        last_part = THINKING_ENDS.split(self._probe().rpartition(PROBE)[2])[-1]
        self.opens_thinking = bool(THINKING_STARTS.search(last_part))  # even with those settings

    def prompt(self, question: str, image: bool, before: Sequence[Turn] = (), date: datetime | None = None) -> str:
        """The conversation up to where the model answers. A dated template shows `date`, or today."""
        earlier = [_message(role, text) for role, text in before]
        clock = self._stopped_at(date) if date and self.is_dated else {}
        return self._render([*earlier, _message("user", question, image)], add_generation_prompt=True, **clock)

    def reply(self, answer: str) -> str:
        """An answer as the template writes it after the prompt, with whatever ends the turn."""
        asked = self.prompt(PROBE, image=False)
        whole = self._render([_message("user", PROBE), _message("assistant", answer)])
        if whole.startswith(asked):
            return whole[len(asked) :]
        _, found, ending = whole.rpartition(answer.strip() or PROBE)
        return answer + ending if found else answer

    def random_date(self, rng: random.Random) -> datetime | None:
        """A day on which a suspect may be asked. None, and no draw, if the template shows no date."""
        return FIRST_DAY + timedelta(days=rng.randrange(DAYS)) if self.is_dated else None

    def _render(self, messages: list[Message], **options: Any) -> str:
        try:
            return str(self.processor.apply_chat_template(messages, tokenize=False, **self.settings | options))
        except (TemplateError, TypeError, ValueError, AttributeError) as error:
            raise _bad_template(f"fails ({first_line(error)})") from None

    def _stopped_at(self, date: datetime) -> dict[str, Any]:
        """Options that swap the template's clock for a table. A template can be given data, but no function."""
        shown = {form: date.strftime(form) for form in CLOCK.findall(self.text)}
        return {"chat_template": CLOCK.sub(r'shown_date["\1"]', self.text), "shown_date": shown}

    def _probe(self, **options: Any) -> str:
        return self._render([_message("user", PROBE, image=True)], add_generation_prompt=True, **options)

    def _obeys(self, switch: str) -> bool:
        if not re.search(rf"\b{switch}\b", self.text):
            return False
        return self._probe(**{switch: True}) != self._probe(**{switch: False})

    def _check_shows_images(self) -> None:
        """A template for text alone drops the image, or prints the message's parts as Python would."""
        shown = self._probe()
        if shown == self.prompt(PROBE, image=False) or "'type': 'image'" in shown:
            raise _bad_template("is for text alone")


def after_thinking(text: str) -> str:
    """What follows the reasoning that `text` begins in. Nothing, if that never ends."""
    parts = THINKING_ENDS.split(text, maxsplit=1)
    return parts[1].lstrip() if len(parts) > 1 else ""


def _message(role: str, text: str, image: bool = False) -> Message:
    images = [{"type": "image"}] if image else []
    return {"role": role, "content": [*images, {"type": "text", "text": text}]}


def _bad_template(fault: str) -> InputError:
    return InputError(
        f"The model's chat template {fault}: copy chat_template.jinja from the model that it was tuned from."
    )
