"""Settings, team scopes, and everything that knows how a broker stores tasks."""
