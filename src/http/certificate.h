/* The server's TLS certificate, which can be renewed while it runs. */
#pragma once

#include "base/error.h"

#include <gnutls/gnutls.h>

struct certificate;

/* The paths of the PEM files are borrowed. */
int certificate_open(const char *chain_path, const char *key_path, struct certificate **out,
                     struct error *err);

/* Close every session first. */
void certificate_close(struct certificate *certificate);

/* The files' present text, which lasts until the certificate is closed. */
char *certificate_chain(const struct certificate *certificate);
char *certificate_key(const struct certificate *certificate);

/* Takes the files again if they have changed and make a pair. For one thread at a time. */
void certificate_refresh(struct certificate *certificate);

/* Has a session that is yet to shake hands use the newest pair. Any thread may call. */
void certificate_offer(const struct certificate *certificate, gnutls_session_t session);
