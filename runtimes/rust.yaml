aliases: [rs]
extensions: [rs]
image: rust:1.92-bookworm

file: main.rs
compile: rustc --edition 2021 -C opt-level=1 -C overflow-checks=on -o {directory}/main {file}
run: ["{directory}/main"]
env:
  CARGO_HOME: /home/user/.cargo

programs: [rustc, cc]
install: apt install rustc, or use rustup
