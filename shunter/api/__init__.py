"""The API server: REST, the web UI and the Execution API. It needs the extra `api`."""
