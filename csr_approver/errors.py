"""The one error that a user can cure."""


class ConfigError(Exception):
    """Wrong usage or configuration. The text names the cause and the cure, and holds no credential."""
