"""Reads a server's key from the environment, and keeps it out of whatever is stored or printed."""

import os
from base64 import b64encode
from dataclasses import dataclass

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable, shortened


@dataclass(frozen=True)
class Secret:
    """A key, token or password, which is read from an environment variable each time that it is needed."""

    variable: str
    user_variable: str | None = None
    """If this variable names a user, the secret is sent as that user's password."""

    def headers(self) -> dict[str, str]:
        """Return the HTTP header that carries the secret, or no header if it is not set."""
        if not (self._value.isascii() and self._value.isprintable()):
            raise PowerbenchError(
                f"{self.variable} has a character that an HTTP header cannot carry, such as a line break"
            )
        if not self._value:
            return {}
        return {"Authorization": f"Basic {self._with_user}" if self._with_user else f"Bearer {self._value}"}

    def hidden_in(self, text: str) -> str:
        """Return a text with `***` in place of the secret, which a server may repeat in either form."""
        for form in filter(None, (self._with_user, self._value)):
            text = text.replace(form, "***")
        return text

    def safe_line(self, text: str, most: int = 200) -> str:
        """Return a server's text as one printable line of at most so many characters, without the secret."""
        return shortened(printable(" ".join(self.hidden_in(text).split(maxsplit=most))[: 2 * most]), most)

    @property
    def _value(self) -> str:
        """The secret, which is empty if it is not set."""
        return os.environ.get(self.variable, "").strip()

    @property
    def _with_user(self) -> str:
        """The user and the password as basic authentication encodes them. It is empty unless both are set."""
        user = os.environ.get(self.user_variable, "").strip() if self.user_variable else ""
        return b64encode(os.fsencode(f"{user}:{self._value}")).decode() if user and self._value else ""


API_KEY = Secret("POWERBENCH_API_KEY")
"""The key of the server that `llm` loads, or whose counters --metrics reads."""
PROMETHEUS_TOKEN = Secret("POWERBENCH_PROMETHEUS_TOKEN", user_variable="POWERBENCH_PROMETHEUS_USER")
