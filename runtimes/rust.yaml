aliases: [rs]
extensions: [rs]
image: rust:1.92-bookworm

file: main.rs
probe: fn main() { println!("ok"); }
compile: |
  for source in *.rs */*.rs; do
      module=${source%%/*}
      [ "${module%.rs}" = main ] || [ ! -e "$source" ] || ln -sfn "$PWD/$module" {directory}/"$module"
  done
  rustc --edition 2021 -C opt-level=1 -C overflow-checks=on -o {directory}/main {file}
helpers: ["*.rs"]
run: ["{directory}/main"]
env:
  CARGO_HOME: /home/user/.cargo

programs: [rustc, cc]
install: apt install rustc, or use rustup
