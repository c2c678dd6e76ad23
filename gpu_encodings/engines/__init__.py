"""Query engines. Each is an optional extra, imported when it is first used."""
