# Jobs for a real Sidekiq, whose timers are shortened.
require "sidekiq"
require "sidekiq/api"

if Sidekiq.server?
  require "sidekiq/launcher"
  Sidekiq::Launcher.send(:remove_const, :BEAT_PAUSE)
  Sidekiq::Launcher.const_set(:BEAT_PAUSE, 0.2)
end

class Note
  include Sidekiq::Worker
  sidekiq_options queue: "mail"

  def perform(*args)
    Sidekiq.redis { |redis| redis.rpush("ran", JSON.generate(args)) }
  end
end

class Charge < Note
  sidekiq_options queue: "pay", backtrace: true
  sidekiq_retry_in { 3600 }

  def perform(*args)
    raise IOError, "gateway refused order #{args[0]}" unless Sidekiq.redis { |redis| redis.get("mended") }
    super
  end
end

class Hang < Note
  def perform(*) = sleep
end

# Each run queues the next, so that a backlog stays while its jobs are too short to be seen running.
class Relay < Note
  def perform(fails)
    sleep 0.005
    Relay.set(retry: false).perform_async(fails)
    raise "no" if fails
  end
end
