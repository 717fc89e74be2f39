# Settings for sandboxed.service. /usr/share/doc/sandboxed/configuration.md lists them all.
# Secrets, such as SANDBOXED_API_KEY=..., belong in /etc/sandboxed/environment, with mode 0600.

backend: local
