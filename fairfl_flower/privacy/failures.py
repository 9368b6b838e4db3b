"""What a private site may say when it does not answer."""

from fairfl_flower.security.disclosure import Declined


class Refusal(Declined):
    """An error whose text does not depend on the site's records, so the server may read it."""


class OutOfBudget(Refusal):
    """A release that would pass the site's budget or the run's plan. It was not made."""
