"""The web UI: pages rendered here, which work without scripts and keep themselves fresh with one."""
