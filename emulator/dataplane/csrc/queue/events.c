#include "queue/events.h"

enum { SORTED_BY_INSERTION = 24 };

void events_start(struct event_queue *queue) { queue->next_time = NEVER; }

u64 events_after_span(const struct event_queue *queue)
{
    u64 far = heap_next_time(&queue->far);
    if (!queue->words_used)
        return far;
    u32 word = queue->span % SPANS / 64;
    u64 used = queue->spans_used[word] & -(1ULL << queue->span % 64);
    if (!used) {
        u64 later = queue->words_used & -(2ULL << word);
        word = __builtin_ctzll(later ? later : queue->words_used);
        used = queue->spans_used[word];
    }
    return min64(far, queue->wheel[64 * word + __builtin_ctzll(used)].earliest);
}

static void insertion_sort(const struct event *from, struct event *to, u32 count)
{
    for (u32 index = 0; index < count; index++) {
        u32 place = index;
        for (; place && to[place - 1].time > from[index].time; place--)
            to[place] = to[place - 1];
        to[place] = from[index];
    }
}

// By the two digits of time that differ within a span.
static void radix_sort(const struct event *from, struct event *between, struct event *to, u32 count)
{
    u32 low[DIGITS] = {0}, high[DIGITS] = {0};
    for (u32 index = 0; index < count; index++) {
        low[from[index].time % DIGITS]++;
        high[from[index].time / DIGITS % DIGITS]++;
    }
    for (u32 digit = 1; digit < DIGITS; digit++) {
        low[digit] += low[digit - 1];
        high[digit] += high[digit - 1];
    }
    for (u32 index = count; index--;)
        between[--low[from[index].time % DIGITS]] = from[index];
    for (u32 index = count; index--;)
        to[--high[between[index].time / DIGITS % DIGITS]] = between[index];
}

// The far heap's events went in before any on the wheel, so they go in front.
static void gather_far_events(struct event_queue *queue, struct bucket *span)
{
    struct bucket *all = &queue->scratch;
    while (heap_next_time(&queue->far) >> SPAN_BITS == queue->span)
        bucket_append(all, heap_take(&queue->far));
    for (u32 index = 0; index < span->count; index++)
        bucket_append(all, span->events[index]);
    struct bucket spare = *span;
    *span = *all;
    *all = spare;
    all->count = 0;
}

void events_open_span(struct event_queue *queue)
{
    queue->span = queue->next_time >> SPAN_BITS;
    u32 word = queue->span % SPANS / 64;
    queue->spans_used[word] &= ~(1ULL << queue->span % 64);
    queue->words_used &= ~((u64)!queue->spans_used[word] << word);
    struct bucket *span = &queue->wheel[queue->span % SPANS], *sorted = &queue->sorted;
    if (heap_next_time(&queue->far) >> SPAN_BITS == queue->span)
        gather_far_events(queue, span);
    bucket_reserve(sorted, span->count);
    if (span->count <= SORTED_BY_INSERTION) {
        insertion_sort(span->events, sorted->events, span->count);
    } else {
        bucket_reserve(&queue->scratch, span->count);
        radix_sort(span->events, queue->scratch.events, sorted->events, span->count);
    }
    queue->due = queue->unpreviewed = sorted->events;
    queue->end = sorted->events + span->count;
    bucket_clear(span);
}

void events_free(struct event_queue *queue)
{
    heap_free(&queue->near);
    heap_free(&queue->far);
    free(queue->sorted.events);
    free(queue->scratch.events);
    for (u32 span = 0; span < SPANS; span++)
        free(queue->wheel[span].events);
}
