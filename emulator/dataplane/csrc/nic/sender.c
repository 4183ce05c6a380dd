// The sending half of a connection: windows, pacing, and recovery by go-back-N or selectively.
#include "engine.h"
#include "wire/wire.h"

enum { MAX_BACKOFF = 3 };

INLINE u32 outstanding(const struct connection *connection)
{
    return connection->next_psn - connection->oldest;
}

INLINE bool is_outstanding(const struct connection *connection, u32 psn)
{
    return psn - connection->oldest < outstanding(connection);
}

static void make_room(struct connection *connection)
{
    u32 room = connection->room ? 2 * connection->room : 1;
    struct sent *sent = resize(0, room * sizeof *sent);
    for (u32 psn = connection->oldest; psn != connection->next_psn; psn++)
        sent[psn & (room - 1)] = *sent_at(connection, psn);
    free(connection->sent);
    connection->sent = sent;
    connection->room = room;
}

static bool window_is_open(const struct engine *engine, const struct connection *connection)
{
    const struct transport_config *config = &engine->config.transport;
    if (!connection->lost && outstanding(connection) >= config->window_frames)
        return false;
    if (!connection->in_flight_bytes)
        return true;
    // After a timeout, go-back-N probes with one frame. Resending the whole window into a queue
    // that is still full would lose the one frame that matters, again and again.
    if (connection->timeouts_in_a_row && !config->selective)
        return false;
    return connection->in_flight_bytes + config->payload_bytes <= connection->congestion.window;
}

INLINE bool has_frames(const struct connection *connection)
{
    return connection->lost || connection->message_left || connection->channel->head != NO_STEP;
}

static void join(struct lane *lane, struct connection *connection)
{
    connection->ready = true;
    connection->next_ready = 0;
    *(lane->ready_head ? &lane->ready_tail->next_ready : &lane->ready_head) = connection;
    lane->ready_tail = connection;
}

void sender_wake(struct engine *engine, struct connection *connection)
{
    if (connection->ready || connection->hop == NO_PORT || !has_frames(connection))
        return;
    if (connection->epoch != engine->steps.epoch) {
        // Each iteration starts alike, whatever ran before it.
        connection->epoch = engine->steps.epoch;
        congestion_start(engine, connection);
    }
    if (!window_is_open(engine, connection))
        return;
    struct port *port = hop_port(engine, connection->hop);
    u32 lane = hop_lane(connection->hop, connection->channel->traffic_class);
    join(&port->lanes[lane], connection);
    port->active |= 1 << lane;
    port_wake(engine, port);
}

void sender_on_paced(struct engine *engine, struct connection *connection)
{
    connection->paced = false;
    sender_wake(engine, connection);
}

static void wake_at(struct engine *engine, struct connection *connection, u64 time)
{
    if (!connection->paced && time != NEVER) {
        connection->paced = true;
        at(engine, time, EVENT_PACED, (u64)connection);
    }
}

static u64 timeout_of(const struct engine *engine, const struct connection *connection)
{
    const struct transport_config *config = &engine->config.transport;
    u64 timeout = connection->suspect ? config->reroute_timeout_ps : config->timeout_ps;
    return timeout << min64(connection->timeouts_in_a_row, MAX_BACKOFF);
}

// An earlier deadline replaces a pending one, whose event is then ignored.
static void arm_timer(struct engine *engine, struct connection *connection, u64 time)
{
    if (connection->timer_pending && connection->timer_at <= time)
        return;
    connection->timer_pending = true;
    connection->timer_at = time;
    at(engine, time, EVENT_TIMEOUT, (u64)connection);
}

static struct sent *next_to_send(struct engine *engine, struct connection *connection, u32 *psn)
{
    if (connection->lost) {
        if (!is_outstanding(connection, connection->resend_from))
            connection->resend_from = connection->oldest;
        while (sent_at(connection, connection->resend_from)->state != SENT_LOST)
            connection->resend_from++;
        connection->lost--;
        *psn = connection->resend_from++;
        sent_at(connection, *psn)->repeated = true;
        return sent_at(connection, *psn);
    }
    struct cargo cargo;
    u64 retry_at;
    if (!channel_next_cargo(engine, connection, &cargo, &retry_at)) {
        wake_at(engine, connection, retry_at);
        return 0;
    }
    if (outstanding(connection) == connection->room)
        make_room(connection);
    *psn = connection->next_psn++;
    *sent_at(connection, *psn) = (struct sent){.cargo = cargo};
    return sent_at(connection, *psn);
}

static void pace(struct engine *engine, struct connection *connection, struct port *port, u32 wire)
{
    double rate = connection->congestion.rate;
    // At full rate a real port paces the sender. XDP's does not.
    if (rate <= 0 || (rate >= 1 && port->config->byte_ps))
        return;
    u64 gap = scaled(wire, port->config->wire_byte_ps) / rate;
    u64 slack =
        max64(engine->config.transport.pacing_slack_ps, scaled(wire, port->config->byte_ps));
    connection->next_send_at =
        max64(connection->next_send_at, engine->now - min64(slack, engine->now)) + gap;
}

// Asks for an ACK when waiting for more frames could leave the sender idle.
static bool wants_ack(const struct engine *engine, const struct connection *connection,
                      const struct sent *sent)
{
    const struct channel *channel = connection->channel;
    const struct step *step = step_find(engine, sent->cargo.step);
    u64 others = (channel->planes - 1ULL) * engine->config.transport.payload_bytes;
    return sent->repeated || !window_is_open(engine, connection) ||
           (!connection->message_left &&
            step->spec.bytes -
                    min64(step->spec.bytes, sent->cargo.offset + sent->cargo.payload_bytes) <=
                others);
}

static struct frame *build(struct engine *engine, struct port *port, struct connection *connection)
{
    if (!has_frames(connection) || !window_is_open(engine, connection))
        return 0;
    struct node *node = &engine->nodes[port->node];
    u64 not_before = max64(connection->next_send_at, node->read_until);
    if (not_before > engine->now) {
        wake_at(engine, connection, not_before);
        return 0;
    }
    u32 psn;
    struct sent *sent = next_to_send(engine, connection, &psn);
    if (!sent)
        return 0;
    struct frame *frame =
        frame_for_data(engine, connection, &sent->cargo, psn, entropy_label(engine, connection));
    sent->state = SENT_IN_FLIGHT;
    sent->time = engine->now;
    sent->bytes = frame->bytes;
    connection->in_flight_bytes += frame->bytes;
    frame->transport_flags = (sent->repeated ? RETRANSMITTED : 0) |
                             (wants_ack(engine, connection, sent) ? ACK_REQUESTED : 0);

    u32 wire = wire_size(engine, frame);
    port->count[COUNT_FRAMES_SENT]++;
    if (sent->repeated)
        port->count[COUNT_TRANSPORT_RETRANSMITS]++;
    else
        port->count[COUNT_DATA_WIRE_BYTES] += wire;
    if (RARELY(engine->trace_countdown) && engine->trace_node == port->node &&
        !--engine->trace_countdown)
        frame->flags |= FRAME_TRACED;
    if (node->config.memory_byte_ps) {
        // It reads one frame ahead, so that a port's turn need not fall exactly on the memory's.
        u64 reading = scaled(sent->cargo.payload_bytes, node->config.memory_byte_ps);
        u64 ahead = min64(scaled(wire, port->config->byte_ps), engine->now);
        node->read_until = max64(node->read_until, engine->now - ahead) + reading;
    }
    congestion_on_send(engine, connection, wire);
    pace(engine, connection, port, wire);
    arm_timer(engine, connection, engine->now + timeout_of(engine, connection));
    return frame;
}

// Ready connections take turns, a frame each.
struct frame *sender_pull(struct engine *engine, struct port *port, struct lane *lane)
{
    while (lane->ready_head) {
        struct connection *connection = lane->ready_head;
        lane->ready_head = connection->next_ready;
        connection->ready = false;
        struct frame *frame = build(engine, port, connection);
        if (frame) {
            if (has_frames(connection) && window_is_open(engine, connection))
                join(lane, connection);
            return frame;
        }
    }
    return 0;
}

static void settle(struct engine *engine, struct connection *connection, u32 psn,
                   struct acknowledgement *ack)
{
    if (!is_outstanding(connection, psn))
        return;
    struct sent *sent = sent_at(connection, psn);
    if (sent->state == SENT_ACKNOWLEDGED)
        return;
    if (sent->state == SENT_LOST)
        connection->lost--;
    else
        connection->in_flight_bytes -= sent->bytes;
    sent->state = SENT_ACKNOWLEDGED;
    ack->bytes += sent->bytes;
    ack->frames++;
    struct step *step = step_find(engine, sent->cargo.step);
    if (sent->cargo.segments == 1)
        return step_acknowledged(engine, step, sent->cargo.payload_bytes);
    for (u32 left = sent->cargo.segments; left; left--) {
        step_acknowledged(engine, step, step->spec.bytes);
        step = step_find(engine, step->next_in_channel);
    }
}

// Returns the bytes newly known to be lost.
static u32 mark_lost(struct connection *connection, u32 psn)
{
    if (!is_outstanding(connection, psn) || sent_at(connection, psn)->state != SENT_IN_FLIGHT)
        return 0;
    struct sent *sent = sent_at(connection, psn);
    if (!connection->lost++ || (s32)(psn - connection->resend_from) < 0)
        connection->resend_from = psn;
    sent->state = SENT_LOST;
    connection->in_flight_bytes -= sent->bytes;
    return sent->bytes;
}

static u32 mark_lost_before(struct connection *connection, u32 end_psn, u64 sent_by)
{
    u32 bytes = 0;
    for (u32 psn = connection->oldest; psn != end_psn; psn++)
        if (sent_at(connection, psn)->time <= sent_by)
            bytes += mark_lost(connection, psn);
    return bytes;
}

void sender_on_answer(struct engine *engine, const struct frame *frame)
{
    const struct transport_config *config = &engine->config.transport;
    struct connection *connection = frame->connection;
    if (frame->packet == PACKET_CNP)
        return congestion_on_cnp(engine, connection);
    bool is_ack = frame->packet == PACKET_ACK;
    struct acknowledgement ack = {.marked = frame->transport_flags & ECN_ECHOED};
    u64 echo_sent_at = NEVER;
    if (is_ack && frame->transport_flags & ECHO_VALID &&
        is_outstanding(connection, frame->echo_psn)) {
        const struct sent *echoed = sent_at(connection, frame->echo_psn);
        if (echoed->state == SENT_IN_FLIGHT && !echoed->repeated)
            ack.rtt_ps = engine->now - (echo_sent_at = echoed->time);
    }

    // A go-back-N NACK acknowledges all before the PSN that it asks for.
    u32 last_good = is_ack ? frame->psn : frame->echo_psn - 1;
    if ((is_ack || !config->selective) && is_outstanding(connection, last_good))
        for (u32 psn = connection->oldest; psn != last_good + 1; psn++)
            settle(engine, connection, psn, &ack);
    if (is_ack && config->selective) {
        settle(engine, connection, frame->echo_psn, &ack);
        for (u64 bits = frame->sack; bits; bits &= bits - 1)
            settle(engine, connection, frame->sack_psn + __builtin_ctzll(bits), &ack);
    }
    while (outstanding(connection) &&
           sent_at(connection, connection->oldest)->state == SENT_ACKNOWLEDGED)
        connection->oldest++;
    if (ack.frames) {
        connection->acknowledged_at = engine->now;
        connection->timeouts_in_a_row = 0;
        connection->suspect &= outstanding(connection) > 0;
    }

    u32 lost_bytes = 0;
    if (config->spray)
        entropy_feedback(connection, field_get(frame->header, &engine->config.format.framing.label),
                         ack.marked || !is_ack);
    if (is_ack) {
        congestion_on_ack(engine, connection, &ack);
        // On a single path, what was sent before a frame that has arrived is lost.
        if (config->selective && config->in_order && echo_sent_at != NEVER && echo_sent_at &&
            is_outstanding(connection, frame->echo_psn))
            lost_bytes = mark_lost_before(connection, frame->echo_psn, echo_sent_at - 1);
    } else if (config->selective) {
        lost_bytes = mark_lost(connection, frame->echo_psn);
    } else if (frame->echo_psn == connection->oldest && outstanding(connection)) {
        // Losing the same frame twice calls for the same caution as a timeout.
        if (sent_at(connection, connection->oldest)->repeated && !ack.frames)
            connection->timeouts_in_a_row = max64(connection->timeouts_in_a_row, 1);
        lost_bytes = mark_lost_before(connection, connection->next_psn, NEVER);
    }
    if (lost_bytes)
        congestion_on_loss(engine, connection, lost_bytes);
    sender_wake(engine, connection);
}

// When the oldest frame in flight was sent. Go-back-N counts from its last ACK as well.
static u64 waiting_since(const struct engine *engine, const struct connection *connection)
{
    u64 since = NEVER;
    for (u32 psn = connection->oldest; psn != connection->next_psn; psn++) {
        const struct sent *sent = sent_at(connection, psn);
        if (sent->state == SENT_IN_FLIGHT) {
            since = min64(since, sent->time);
            if (!sent->repeated)
                break;
        }
    }
    return engine->config.transport.selective ? since : max64(since, connection->acknowledged_at);
}

void sender_on_timer(struct engine *engine, struct connection *connection)
{
    if (!connection->timer_pending || connection->timer_at > engine->now)
        return;
    connection->timer_pending = false;
    if (!connection->in_flight_bytes)
        return;
    u64 since = waiting_since(engine, connection), timeout = timeout_of(engine, connection);
    if (since + timeout > engine->now)
        return arm_timer(engine, connection, since + timeout);

    if (connection->hop != NO_PORT) {
        struct port *port = hop_port(engine, connection->hop);
        port->count[COUNT_TRANSPORT_TIMEOUTS]++;
        port->count[COUNT_TRANSPORT_TIMEOUT_PS] +=
            engine->now - max64(since, connection->acknowledged_at);
    }
    u64 sent_by = engine->config.transport.selective ? engine->now - timeout : NEVER;
    congestion_on_loss(engine, connection,
                       mark_lost_before(connection, connection->next_psn, sent_by));
    if (connection->acknowledged_at + timeout <= engine->now &&
        connection->timeouts_in_a_row < UINT8_MAX)
        connection->timeouts_in_a_row++;
    if (connection->in_flight_bytes)
        arm_timer(engine, connection, engine->now + timeout / 4);
    sender_wake(engine, connection);
}

// The routes have changed, so frames in flight may be gone even from a lossless fabric.
void sender_on_reroute(struct engine *engine, struct connection *connection, u32 old_hop)
{
    bool stranded = old_hop == NO_PORT || hop_port(engine, old_hop)->config->disabled;
    connection->timeouts_in_a_row = 0;
    if (outstanding(connection)) {
        connection->suspect = true;
        if (stranded)
            mark_lost_before(connection, connection->next_psn, NEVER);
        arm_timer(engine, connection, engine->now + timeout_of(engine, connection));
    }
    sender_wake(engine, connection);
}
