// The message layer: a queue of sends for each peer and class, from which a connection on each
// port takes a frame's worth whenever it is free. Slow paths so carry less. When routes change,
// a connection moves to another port with its PSNs, which keeps delivery to exactly once.
#include "engine.h"

// A connection's id on the wire is stream, plane and class, in 16 bits.
enum { CLASS_BITS = 3, PLANE_BITS = 7, STREAM_BITS = 6, MAX_PLANES = 1 << PLANE_BITS };
// Where only a message's first packet has an address, a connection takes this many at a time.
enum { MAX_CLAIM_FRAMES = 16, MAX_MESSAGE_BYTES = 1 << 30 };

static u64 key_of(u32 source, u32 destination, u32 traffic_class, u32 stream)
{
    return (u64)source << 40 | (u64)destination << 16 | stream << CLASS_BITS | traffic_class;
}

static struct channel **slot_of(const struct channels *channels, u64 key)
{
    u32 index = mix64(key) & (channels->room - 1);
    while (channels->table[index] && channels->table[index]->key != key)
        index = (index + 1) & (channels->room - 1);
    return &channels->table[index];
}

static void grow(struct channels *channels)
{
    struct channels larger = {.room = max64(64, 4 * channels->room), .count = channels->count};
    larger.table = zeroed(larger.room * sizeof *larger.table);
    for (u32 index = 0; index < channels->room; index++)
        if (channels->table[index])
            *slot_of(&larger, channels->table[index]->key) = channels->table[index];
    free(channels->table);
    *channels = larger;
}

u32 connection_id(const struct connection *connection)
{
    const struct channel *channel = connection->channel;
    return (channel->stream << PLANE_BITS | connection->plane) << CLASS_BITS |
           channel->traffic_class;
}

struct connection *connection_find(const struct engine *engine, u32 source, u32 destination, u32 id)
{
    if (!engine->channels.room || source >= engine->config.nodes)
        return 0;
    u32 plane = id >> CLASS_BITS & (MAX_PLANES - 1);
    u32 stream = id >> (CLASS_BITS + PLANE_BITS) & ((1 << STREAM_BITS) - 1);
    struct channel *channel =
        *slot_of(&engine->channels, key_of(source, destination, id & (LANES - 1), stream));
    return channel && plane < channel->planes ? &channel->connections[plane] : 0;
}

static u32 hop_for(const struct engine *engine, u32 route, u32 plane)
{
    return route_choices(route) ? route_hop(engine, route, plane % route_choices(route)) : NO_PORT;
}

static void find_ports(const struct engine *engine, struct connection *connection)
{
    const struct channel *channel = connection->channel;
    u32 route = route_of(engine, channel->source, channel->destination);
    connection->ports_to_peer = max64(route_choices(route), 1);
    connection->hop = hop_for(engine, route, connection->plane);
    connection->answer_hop =
        hop_for(engine, route_of(engine, channel->destination, channel->source), connection->plane);
}

// The most ports that have ever led there, so that a channel opened during a failure can use
// them all after the repair.
static u32 planes_for(struct engine *engine, u32 source, u32 destination)
{
    u32 choices = route_choices(route_of(engine, source, destination));
    return min64(max64(choices + engine->nodes[source].ports_disabled, 1), MAX_PLANES);
}

static struct channel *open_channel(struct engine *engine, const struct step_spec *send,
                                    u32 destination)
{
    struct channels *channels = &engine->channels;
    if (2 * channels->count >= channels->room)
        grow(channels);
    u32 stream = send->stream & ((1 << STREAM_BITS) - 1);
    u64 key = key_of(send->node, destination, send->traffic_class, stream);
    struct channel **slot = slot_of(channels, key);
    if (*slot)
        return *slot;
    u32 planes = planes_for(engine, send->node, destination);
    struct channel *channel =
        arena_take(&engine->arena, sizeof *channel + planes * sizeof(struct connection));
    *channel = (struct channel){
        .key = key,
        .source = send->node,
        .destination = destination,
        .head = NO_STEP,
        .planes = planes,
        // Small messages to different peers start on different ports.
        .turn = (send->node + destination) % planes,
        .traffic_class = send->traffic_class,
        .stream = stream,
    };
    for (u32 plane = 0; plane < planes; plane++) {
        struct connection *connection = &channel->connections[plane];
        connection->channel = channel;
        connection->plane = plane;
        connection->entropy.base = next_random(&engine->random);
        find_ports(engine, connection);
    }
    channels->count++;
    return *slot = channel;
}

void channel_post(struct engine *engine, struct step *send, u32 destination)
{
    struct channel *channel = open_channel(engine, &send->spec, destination);
    u32 id = step_id(engine, send);
    send->next_in_channel = NO_STEP;
    if (channel->head == NO_STEP)
        channel->head = id;
    else
        step_find(engine, channel->tail)->next_in_channel = id;
    channel->tail = id;
    u32 plane = channel->turn;
    channel->turn = (plane + 1) % channel->planes;
    for (u32 woken = 0; woken < channel->planes && channel->head != NO_STEP; woken++)
        sender_wake(engine, &channel->connections[(plane + woken) % channel->planes]);
}

// A frame's payload holds whole elements, so that each frame can be reduced alone.
static u32 payload_limit(const struct engine *engine, const struct step_spec *send)
{
    return engine->config.transport.payload_bytes &
           -(send->reduction ? element_bytes(send->data_type) : 1);
}

// Packs whole small sends. Returns false if the frame should wait for more.
static bool pack(struct engine *engine, struct channel *channel, struct cargo *cargo, u64 *retry_at)
{
    const struct format *format = &engine->config.format;
    const struct step *first = step_find(engine, channel->head), *step = first;
    *cargo = (struct cargo){.step = channel->head, .packet = first->spec.operation * POSITIONS};
    u32 next;
    do {
        cargo->payload_bytes += step->spec.bytes;
        cargo->segments++;
        next = step->next_in_channel;
        step = next == NO_STEP ? 0 : step_find(engine, next);
    } while (step && cargo->segments < format->commands_per_frame &&
             step->spec.operation == first->spec.operation &&
             step->spec.bytes <= format->command_bytes &&
             cargo->payload_bytes + step->spec.bytes <= engine->config.transport.payload_bytes);

    u64 flush_at = first->started + engine->nodes[channel->source].config.nic_ps +
                   engine->config.transport.flush_ps;
    if (engine->config.transport.flush_ps && !step &&
        cargo->segments < format->commands_per_frame && engine->now < flush_at) {
        note_progress(engine, *retry_at = flush_at);
        return false;
    }
    channel->head = next;
    return true;
}

static void claim(struct engine *engine, struct connection *connection, struct step *step)
{
    struct channel *channel = connection->channel;
    u64 left = step->spec.bytes - step->issued_bytes, payload = payload_limit(engine, &step->spec);
    u64 frames = 1;
    if (engine->config.format.first_has_address && !engine->config.transport.selective &&
        !step->spec.byte_ps) {
        // Shorter runs near the end let all ports finish together.
        frames = channel->planes == 1
                     ? MAX_MESSAGE_BYTES / payload
                     : max64(1, min64(left / payload / (2 * channel->planes), MAX_CLAIM_FRAMES));
    }
    connection->message_step = channel->head;
    connection->message_offset = step->issued_bytes;
    connection->message_bytes = connection->message_left = min64(left, frames * payload);
    step->issued_bytes += connection->message_bytes;
    if (step->issued_bytes == step->spec.bytes)
        channel->head = step->next_in_channel;
}

static void pace(struct engine *engine, struct channel *channel, u64 byte_ps, u32 bytes)
{
    u64 gap = scaled(bytes, byte_ps);
    u64 slack = min64(engine->config.transport.pacing_slack_ps, engine->now);
    channel->next_send_at = max64(channel->next_send_at, engine->now - slack) + gap;
    note_progress(engine, channel->next_send_at);
}

bool channel_next_cargo(struct engine *engine, struct connection *connection, struct cargo *cargo,
                        u64 *retry_at)
{
    struct channel *channel = connection->channel;
    *retry_at = NEVER;
    if (!connection->message_left) {
        if (channel->head == NO_STEP)
            return false;
        struct step *step = step_find(engine, channel->head);
        if (step->spec.byte_ps && engine->now < channel->next_send_at) {
            *retry_at = channel->next_send_at;
            return false;
        }
        if (!step->spec.byte_ps && !step->issued_bytes &&
            engine->config.format.commands_per_frame &&
            step->spec.bytes <=
                min64(engine->config.format.command_bytes, engine->config.transport.payload_bytes))
            return pack(engine, channel, cargo, retry_at);
        claim(engine, connection, step);
    }
    const struct step_spec *spec = &step_find(engine, connection->message_step)->spec;
    u32 bytes = min64(connection->message_left, payload_limit(engine, spec));
    bool first = connection->message_left == connection->message_bytes;
    bool last = connection->message_left == bytes;
    enum position position =
        first ? (last ? POSITION_ONLY : POSITION_FIRST) : (last ? POSITION_LAST : POSITION_MIDDLE);
    *cargo = (struct cargo){
        .offset = connection->message_offset,
        .step = connection->message_step,
        .message_bytes = connection->message_bytes,
        .payload_bytes = bytes,
        .segments = 1,
        .packet = spec->operation * POSITIONS + position,
    };
    connection->message_offset += bytes;
    connection->message_left -= bytes;
    if (spec->byte_ps)
        pace(engine, channel, spec->byte_ps, bytes);
    return true;
}

static void for_each_connection(struct engine *engine,
                                void (*visit)(struct engine *, struct connection *))
{
    for (u32 index = 0; index < engine->channels.room; index++) {
        struct channel *channel = engine->channels.table[index];
        for (u32 plane = 0; channel && plane < channel->planes; plane++)
            visit(engine, &channel->connections[plane]);
    }
}

static void stand_down(struct engine *engine, struct connection *connection)
{
    if (connection->ready)
        hop_port(engine, connection->hop)
            ->lanes[hop_lane(connection->hop, connection->channel->traffic_class)]
            .ready_head = 0;
    connection->ready = false;
}

static void reroute(struct engine *engine, struct connection *connection)
{
    u32 old_hop = connection->hop;
    find_ports(engine, connection);
    sender_on_reroute(engine, connection, old_hop);
}

void channels_reroute(struct engine *engine)
{
    for_each_connection(engine, stand_down);
    for_each_connection(engine, reroute);
}

static void free_buffers(struct engine *engine, struct connection *connection)
{
    (void)engine;
    free(connection->sent);
    free(connection->arrived);
    connection->sent = 0;
    connection->arrived = 0;
    connection->room = 0;
}

// Both ends skip what is outstanding, so that frames still in the fabric arrive as duplicates.
static void abandon(struct engine *engine, struct connection *connection)
{
    free_buffers(engine, connection);
    connection->oldest = connection->expected = connection->next_psn;
    connection->lost = connection->in_flight_bytes = connection->message_left = 0;
    connection->timeouts_in_a_row = 0;
    connection->nack_sent = connection->ack_pending = connection->has_fresh = false;
    connection->channel->head = NO_STEP;
    connection->channel->next_send_at = 0;
}

void channels_cancel(struct engine *engine) { for_each_connection(engine, abandon); }

void channels_free(struct engine *engine)
{
    for_each_connection(engine, free_buffers);
    free(engine->channels.table);
}
