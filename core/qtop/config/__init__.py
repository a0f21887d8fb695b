"""Settings: what they are, and the files they come from."""

from qtop.config.files import load_settings, save_preference
from qtop.config.folders import config_folder, data_folder, state_folder, writable_state_folder
from qtop.config.settings import (
    MAX_INTERVAL_MS,
    MIN_INTERVAL_MS,
    USUAL_INTERVAL_MS,
    AlertSettings,
    CommandTask,
    ConsoleSettings,
    Context,
    EngineSettings,
    Receiver,
    ServerSettings,
    Settings,
)

__all__ = [
    "MAX_INTERVAL_MS",
    "MIN_INTERVAL_MS",
    "USUAL_INTERVAL_MS",
    "AlertSettings",
    "CommandTask",
    "ConsoleSettings",
    "Context",
    "EngineSettings",
    "Receiver",
    "ServerSettings",
    "Settings",
    "config_folder",
    "data_folder",
    "load_settings",
    "save_preference",
    "state_folder",
    "writable_state_folder",
]
