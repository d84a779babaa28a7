"""The process that passes a running job's logs on to dashboards."""
