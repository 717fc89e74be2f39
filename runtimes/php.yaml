extensions: [php]
shebangs: [php]
image: php:8.4-cli-bookworm

file: main.php
probe: echo "ok\n";
dialect: php
run: [php, -d, display_errors=stderr, -d, log_errors=0, -d, memory_limit=-1, "{file}"]

install: apt install php-cli
host_files: [/etc/php/*/cli, /etc/php/*/mods-available, /etc/php.ini, /etc/php.d]
