// Builds the engine, takes its settings, and hands each event to its element.
#include "engine.h"

// Timers alone can run for ever, so a run that delivers nothing over this many events is stalled.
#define EVENTS_WITHOUT_PROGRESS 40000000ULL

static void build(struct engine *engine, const struct engine_config *config)
{
    engine->config = *config;
    engine->driver = virtual_driver;
    events_start(&engine->events);
    engine->random = mix64(config->seed);
    engine->ports = arena_take(&engine->arena, config->ports * sizeof(struct port));
    engine->nodes = arena_take(&engine->arena, config->nodes * sizeof(struct node));
    for (u32 index = 0; index < config->ports; index++)
        port_init(engine, &engine->ports[index], index);
    for (u32 index = 0; index < config->nodes; index++)
        engine->nodes[index].salt = next_random(&engine->random);
}

struct engine *engine_create(const struct engine_config *config)
{
    struct engine *volatile engine = calloc(1, sizeof *engine);
    IF_OUT_OF_MEMORY {
        engine_destroy(engine);
        return 0;
    }
    if (engine)
        build(engine, config);
    return engine;
}

void engine_destroy(struct engine *engine)
{
    if (engine->driver.destroy)
        engine->driver.destroy(engine);
    channels_free(engine);
    steps_free(&engine->steps);
    events_free(&engine->events);
    arena_free(&engine->arena);
    free(engine->routes);
    free(engine->hops);
    free(engine->port_kinds);
    free(engine);
}

void engine_set_transport(struct engine *engine, const struct transport_config *config,
                          u64 stall_ps)
{
    engine->config.transport = *config;
    engine->config.stall_ps = stall_ps;
}

void engine_set_node(struct engine *engine, u32 node, const struct node_config *config)
{
    engine->nodes[node].config = *config;
}

void engine_set_ports(struct engine *engine, const struct port_config *kinds, u32 kind_count,
                      const u32 *kind_of, const u32 *nodes)
{
    IF_OUT_OF_MEMORY abort ()
        ;
    struct port_config *old = engine->port_kinds;
    engine->port_kinds =
        memcpy(resize(0, kind_count * sizeof *kinds), kinds, kind_count * sizeof *kinds);
    for (u32 index = 0; index < engine->config.ports; index++)
        port_configure(engine, &engine->ports[index], nodes[index],
                       &engine->port_kinds[kind_of[index]]);
    free(old);
}

bool engine_set_routes(struct engine *engine, const u32 *routes, u32 destinations, const u32 *hops,
                       u32 hop_count)
{
    IF_OUT_OF_MEMORY
        return false;
    size_t bytes = (size_t)engine->config.nodes * destinations * sizeof *routes;
    engine->routes = memcpy(resize(engine->routes, bytes), routes, bytes);
    engine->hops =
        memcpy(resize(engine->hops, hop_count * sizeof *hops), hops, hop_count * sizeof *hops);
    engine->destinations = destinations;
    channels_reroute(engine);
    return true;
}

struct aims *engine_aims(struct engine *engine, u32 port)
{
    engine->ports[port].aimed = true;
    return &engine->ports[port].aims;
}

void engine_set_taps(struct engine *engine, struct taps *taps) { engine->taps = taps; }

void engine_reset_lag(struct engine *engine)
{
    engine->measured.max_lag_ns = engine->measured.total_lag_ns = engine->measured.lag_samples = 0;
}

void engine_expect_quiet(struct engine *engine, u64 until_ps) { note_progress(engine, until_ps); }

void engine_trace(struct engine *engine, u32 node, u64 nth, struct trace_record *records, u32 room)
{
    engine->trace = records;
    engine->trace_count = 0;
    engine->trace_room = room;
    engine->trace_node = node;
    engine->trace_countdown = nth;
}

static void dispatch_to_port(struct engine *engine, enum event_kind kind, u64 subject)
{
    struct port *port = &engine->ports[subject >> EVENT_VALUE_BITS];
    u64 value = subject & ((1ULL << EVENT_VALUE_BITS) - 1);
    if (kind >= SIGNAL_ACK && port->config->down)
        return;
    switch (kind) {
    case EVENT_PORT_FREE:
        port->wake_pending = false;
        return port_wake(engine, port);
    case EVENT_REPLAY_TIMER:
        return retry_on_timer(engine, port);
    case EVENT_RESYNC_TIMER:
        return credit_on_resync_timer(engine, port);
    case EVENT_PAUSE_REFRESH:
        return pause_on_refresh(engine, port);
    case EVENT_PAUSE_OVER:
        return pause_on_expiry(engine, port, value);
    case EVENT_WATCHDOG:
        return pause_on_watchdog(engine, port, value);
    case EVENT_CREDIT_REPEAT:
        return credit_on_repeat(engine, port, value);
    case SIGNAL_ACK:
    case SIGNAL_NACK:
        return retry_on_answer(engine, port, value, kind == SIGNAL_NACK);
    case SIGNAL_INIT:
        return retry_on_init(engine, port, value);
    case SIGNAL_INIT_ECHO:
        return retry_on_echo(engine, port, value);
    case SIGNAL_CREDITS_FREED:
        return credit_on_freed(engine, port, value);
    case SIGNAL_CREDITS_CONSUMED:
        return credit_on_consumed(engine, port, value);
    default:
        __builtin_unreachable();
    }
}

void dispatch(struct engine *engine, struct event event)
{
    enum event_kind kind = event.word >> EVENT_KIND_SHIFT;
    u64 subject = event.word & ((1ULL << EVENT_KIND_SHIFT) - 1);
    engine->measured.events++;
    switch (kind) {
    case EVENT_ARRIVAL:
        return link_receive(engine, (struct frame *)subject);
    case EVENT_ORIGINATE:
        return receiver_originate(engine, (struct frame *)subject);
    case EVENT_PACED:
        return sender_on_paced(engine, (struct connection *)subject);
    case EVENT_TIMEOUT:
        return sender_on_timer(engine, (struct connection *)subject);
    case EVENT_ACK_DUE:
        return receiver_on_timer(engine, (struct connection *)subject);
    case EVENT_STEP_START:
        return step_on_start(engine, subject);
    case EVENT_STEP_FINISH:
        return step_on_finish(engine, subject);
    default:
        return dispatch_to_port(engine, kind, subject);
    }
}

bool has_stalled(const struct engine *engine, u64 time)
{
    if (time <= engine->progress_at)
        return false;
    return time - engine->progress_at > engine->config.stall_ps ||
           engine->measured.events - engine->progress_event > EVENTS_WITHOUT_PROGRESS;
}

bool run_is_over(const struct engine *engine, const struct run_limits *limits,
                 enum outcome *outcome)
{
    if (RARELY(engine->delivered_bytes >= limits->until_bytes)) {
        *outcome = RUN_BYTES;
        return true;
    }
    *outcome = RUN_DONE;
    if (limits->until_job)
        return engine->steps.jobs_finished >= limits->until_job;
    return !engine->steps.left && !engine->frames_alive && !limits->serve;
}

enum outcome engine_run(struct engine *engine, const struct run_limits *limits)
{
    IF_OUT_OF_MEMORY
        return RUN_NO_MEMORY;
    return engine->driver.run(engine, limits);
}

u64 engine_clock(struct engine *engine)
{
    return engine->driver.clock ? engine->driver.clock(engine) : engine->now;
}
