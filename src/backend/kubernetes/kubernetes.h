/* The Kubernetes backend: each sandbox is a plain pod, and the cluster is the only store. */
#pragma once

#include "backend/backend.h"
#include "support/settings.h"

struct kubernetes_settings {
    char *kubeconfig;
    char *context;
    char *namespace;
    bool allow_unenforced_network;

    struct strings namespaces; /* Allowed besides the default one; "*" is all. */
    char *instance;            /* Replicas share it, and so their sandboxes. */
    char *dial;                /* "auto", "api" or "address". */
    char *architecture;
    char *registry;
    char *runtime_class;
    const struct node *pod_template;
    double cpu_request_ratio;
    double memory_request_ratio;
    int64_t unschedulable_seconds;
    int64_t warm_seconds;
    int64_t sweep_seconds;
    int64_t page_size;

    /* Not in the table: the command line fills these in. */
    bool is_private;         /* Serves one parent process, and its sandboxes end with it. */
    int64_t max_age_seconds; /* The core's ceiling on a sandbox's total age. */
    int64_t start_timeout_seconds;
};

extern const struct setting kubernetes_settings_table[];

/* Whether this is a pod, or a kubeconfig names a context. It asks nothing of the cluster. A
 * kubeconfig that cannot be read counts, so that opening reports it. */
bool kubernetes_is_configured(const struct kubernetes_settings *settings);

/* Connects, and reads what the cluster already holds. The settings must outlive the backend. */
int kubernetes_open(const struct kubernetes_settings *settings, struct backend **out,
                    struct error *err);
