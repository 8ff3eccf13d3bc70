"""The one error that a user can cure."""


class ConfigError(Exception):
    """Wrong usage or configuration. The text names the cause and the cure, and holds no credential."""


def as_config_error(error: Exception, source: str) -> ConfigError:
    """For where one cluster's trouble, whatever it is, must not end the others. Its text may hold a credential."""
    return error if isinstance(error, ConfigError) else ConfigError(f"{source} cannot be used ({type(error).__name__})")
