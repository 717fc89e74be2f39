/* Streamed request bodies. The handler's thread and the connection's take turns, so that a piece
 * can be lent without a copy and the request is never touched by both. */
#include "http/request.h"

#include "support/log.h"
#include "support/thread.h"

static void *run_handler(void *argument)
{
    struct http_request *request = argument;

    request->application->handle(request->state);

    LOCK_SCOPE(&request->intake.lock);
    request->intake.handler = HANDLER_RETURNED;
    pthread_cond_signal(&request->intake.turn);
    return NULL;
}

/* Gives whether the handler has now returned, from a thread that is yet to be joined. */
static bool give_turn(struct http_request *request)
{
    struct intake *intake = &request->intake;
    struct error err;

    LOCK_SCOPE(&intake->lock);
    if (EXCHANGE(intake->handler, HANDLER_RUNS) == HANDLER_WAITS) {
        pthread_cond_signal(&intake->turn);
    } else if (thread_start(&intake->thread, run_handler, request, &err) < 0) {
        log_error("upload dropped", LOG_TEXT("error", err.message));
        intake->handler = HANDLER_RETURNED;
        return false;
    }
    while (intake->handler == HANDLER_RUNS)
        pthread_cond_wait(&intake->turn, &intake->lock);
    return intake->handler == HANDLER_RETURNED;
}

void intake_resume(struct http_request *request)
{
    if (give_turn(request))
        pthread_join(request->intake.thread, NULL);
}

void intake_finish(struct http_request *request)
{
    if (request->intake.handler != HANDLER_WAITS)
        return;
    request->intake.progress = BODY_BROKEN;
    intake_resume(request);
}

static void await_turn(struct intake *intake)
{
    LOCK_SCOPE(&intake->lock);
    intake->handler = HANDLER_WAITS;
    pthread_cond_signal(&intake->turn);
    while (intake->handler == HANDLER_WAITS)
        pthread_cond_wait(&intake->turn, &intake->lock);
}

int http_read(struct http_request *request, struct slice *out, struct error *err)
{
    struct intake *intake = &request->intake;

    while (intake->piece.size == 0 && intake->progress == BODY_ARRIVING && request->status == 0)
        await_turn(intake);
    if (intake->piece.size == 0 && intake->progress != BODY_COMPLETE)
        return error_fail(err, ERROR_INVALID_REQUEST, "the request's body was cut short");

    *out = EXCHANGE(intake->piece, slice_of(""));
    return 0;
}
