"""Every setting, declared once. Validation and docs/settings.md come from these modules."""
