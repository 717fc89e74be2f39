/* Streamed request bodies. The handler's thread and the connection's take turns, so that a piece
 * can be lent without a copy and the request is never touched by both. */
#include "http/request.h"

#include "support/log.h"
#include "support/thread.h"

static void *run_handler(void *argument)
{
    struct http_request *request = argument;

    request->application->handle(request->state);

    LOCK_SCOPE(&request->upload.lock);
    request->upload.handler = HANDLER_RETURNED;
    pthread_cond_signal(&request->upload.turn);
    return NULL;
}

/* Gives whether the handler has now returned, from a thread that is yet to be joined. */
static bool give_turn(struct http_request *request)
{
    struct upload *upload = &request->upload;
    struct error err;

    LOCK_SCOPE(&upload->lock);
    if (EXCHANGE(upload->handler, HANDLER_RUNS) == HANDLER_WAITS) {
        pthread_cond_signal(&upload->turn);
    } else if (thread_start(&upload->thread, run_handler, request, &err) < 0) {
        log_error("upload dropped", LOG_TEXT("error", err.message));
        upload->handler = HANDLER_RETURNED;
        return false;
    }
    while (upload->handler == HANDLER_RUNS)
        pthread_cond_wait(&upload->turn, &upload->lock);
    return upload->handler == HANDLER_RETURNED;
}

void upload_resume(struct http_request *request)
{
    if (give_turn(request))
        pthread_join(request->upload.thread, NULL);
}

void upload_finish(struct http_request *request)
{
    if (request->upload.handler != HANDLER_WAITS)
        return;
    request->upload.progress = BODY_BROKEN;
    upload_resume(request);
}

static void await_turn(struct upload *upload)
{
    LOCK_SCOPE(&upload->lock);
    upload->handler = HANDLER_WAITS;
    pthread_cond_signal(&upload->turn);
    while (upload->handler == HANDLER_WAITS)
        pthread_cond_wait(&upload->turn, &upload->lock);
}

int http_read(struct http_request *request, struct slice *out, struct error *err)
{
    struct upload *upload = &request->upload;

    while (upload->piece.size == 0 && upload->progress == BODY_ARRIVING && request->status == 0)
        await_turn(upload);
    if (upload->piece.size == 0 && upload->progress != BODY_COMPLETE)
        return error_fail(err, ERROR_INVALID_REQUEST, "the request's body was cut short");

    *out = EXCHANGE(upload->piece, slice_of(""));
    return 0;
}
