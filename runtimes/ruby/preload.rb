# Loaded before a Ruby program, which lives outside its working directory.

# What was printed before a timeout must not die in a buffer.
$stdout.sync = true

module Kernel
  program = File.expand_path($PROGRAM_NAME)
  home = Dir.pwd

  remove_method :require_relative
  define_method(:require_relative) do |name|
    caller = caller_locations(1, 1).first
    from = caller.absolute_path || caller.path
    require File.expand_path(name, from == program ? home : File.dirname(from))
  end
  private :require_relative
end
