/* One-sided transfers between processes that share no communicator, on host and GPU memory.
 * It is Go's package p2p, whose manual defines the terms, and whose names the errors use.
 *
 *     tutti_p2p_open(NULL, &endpoint, &metadata);                 // in both processes
 *     tutti_p2p_register(endpoint, &buffer, &region);
 *     tutti_p2p_advertise(region, 0, nbytes, 0, &token);          // the owner hands over metadata and token
 *
 *     tutti_p2p_connect(endpoint, &its_metadata, -1, &connection); // in its peer
 *     tutti_p2p_range dst = {.region = region, .nbytes = nbytes, .count = 1};
 *     tutti_p2p_range src = {.token = its_token, .nbytes = nbytes, .count = 1};
 *     tutti_p2p_call read = {.operation = TUTTI_P2P_READ, .local = {&dst, 1}, .remote = {&src, 1}};
 *     tutti_p2p_start(connection, &read, &transfer);
 *     tutti_p2p_wait(transfer, -1, NULL);
 *     tutti_p2p_free(transfer);
 *
 * The rules of tutti.h hold here too. Offsets and lengths are in bytes. A negative timeout_ms parameter sets
 * no limit of its own. Every object that a function gives must be passed to tutti_p2p_free.
 */
#ifndef TUTTI_P2P_H
#define TUTTI_P2P_H

#include "tutti.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tutti_p2p_endpoint tutti_p2p_endpoint;
typedef struct tutti_p2p_connection tutti_p2p_connection;
typedef struct tutti_p2p_region tutti_p2p_region;
typedef struct tutti_p2p_prepared tutti_p2p_prepared;
typedef struct tutti_p2p_transfer tutti_p2p_transfer;

/* As a result, it is followed by a zero byte, and the caller passes data to free(). */
typedef struct {
  void *data;
  size_t size;
} tutti_p2p_bytes;

/* ---- Endpoints and connections ---- */

typedef struct {
  const char *name;   /* by which peers know the endpoint */
  int32_t on_gpu;     /* bind it to a GPU rather than to the host */
  int32_t device;     /* that GPU's ordinal */
  int64_t timeout_ms; /* how long a call waits for a live peer: 0 means TUTTI_TIMEOUT, and a negative value for ever */
  int (*interrupt)(void *argument); /* as in tutti_options, for every function that waits */
  void *interrupt_argument;
  uint64_t strict; /* make a fall-back TUTTI_ERROR_FALLBACK, rather than a warning */
  uint64_t reserved[10];
} tutti_p2p_options;

/* Makes an endpoint, which serves peers at once. options may be NULL. Whoever has the metadata can connect. */
tutti_status tutti_p2p_open(const tutti_p2p_options *options, tutti_p2p_endpoint **endpoint, tutti_p2p_bytes *metadata);

tutti_status tutti_p2p_connect(tutti_p2p_endpoint *endpoint, const tutti_p2p_bytes *metadata, int64_t timeout_ms,
                               tutti_p2p_connection **connection);

/* These take the next connection that a peer has made, and the next notification. They give TUTTI_PENDING if
 * none comes in time. One connection may so get several objects. */
tutti_status tutti_p2p_accept(tutti_p2p_endpoint *endpoint, int64_t timeout_ms, tutti_p2p_connection **connection);
tutti_status tutti_p2p_notification(tutti_p2p_endpoint *endpoint, int64_t timeout_ms, tutti_p2p_connection **from,
                                    tutti_p2p_bytes *message);

/* ---- Regions and tokens ---- */

/* The memory must stay allocated until tutti_p2p_close of the region or of its endpoint has succeeded.
 * That of a window or a lease is refused, here and in a send or receive. */
tutti_status tutti_p2p_register(tutti_p2p_endpoint *endpoint, const tutti_buffer *buffer, tutti_p2p_region **region);

/* Makes a region of zeroed host memory, which peers on this host map. data is valid until tutti_p2p_free(region). */
tutti_status tutti_p2p_alloc_host(tutti_p2p_endpoint *endpoint, int64_t nbytes, tutti_p2p_region **region, void **data);

tutti_status tutti_p2p_advertise(tutti_p2p_region *region, int64_t offset, int64_t nbytes, int writable, tutti_p2p_bytes *token);

/* When it succeeds, no byte moves through the token any more. After a timeout it may be called again. */
tutti_status tutti_p2p_revoke(tutti_p2p_endpoint *endpoint, const tutti_p2p_bytes *token, int64_t timeout_ms);

/* ---- Transfers ---- */

/* count blocks of nbytes each, whose starts are stride apart. */
typedef struct {
  tutti_p2p_region *region; /* on the local side */
  tutti_p2p_bytes token;    /* on the remote side */
  int64_t offset, nbytes, stride, count;
  uint64_t reserved;
} tutti_p2p_range;

typedef struct {
  const tutti_p2p_range *ranges;
  size_t count;
} tutti_p2p_side;

/* Checks two pools of blocks of one size, which are numbered from 0 on each side. */
tutti_status tutti_p2p_prepare(tutti_p2p_connection *connection, const tutti_p2p_side *local, const tutti_p2p_side *remote,
                               int64_t timeout_ms, tutti_p2p_prepared **prepared);

typedef enum {
  TUTTI_P2P_READ = 1,  /* local gets remote */
  TUTTI_P2P_WRITE = 2, /* remote gets local; with no ranges, it only notifies */
  TUTTI_P2P_SEND = 3,  /* buffer goes to the peer's next receive */
  TUTTI_P2P_RECV = 4   /* buffer gets the peer's next message */
} tutti_p2p_operation;

typedef struct {
  int32_t operation;            /* a tutti_p2p_operation */
  int16_t after_stream;         /* begin when the work that is now on the stream is over */
  int16_t stream_device;        /* the ordinal of the stream's GPU */
  void *stream;                 /* a cudaStream_t; NULL is the default stream */
  int64_t timeout_ms;           /* for the whole transfer; 0 leaves it to the endpoint's */
  tutti_p2p_bytes notify;       /* unless its data is NULL, a notification that follows the data */
  tutti_p2p_side local, remote; /* of a read or write on a connection */
  tutti_buffer local_blocks, remote_blocks; /* of one on prepared pools: block numbers, INT32 or INT64 on the host */
  tutti_buffer buffer;                      /* of a send or receive, which borrows it; it need not be registered */
  uint64_t reserved[6];
} tutti_p2p_call;

/* Starts a transfer on a connection, or on prepared pools. The call and its lists are copied. Most refusals
 * come from tutti_p2p_wait. */
tutti_status tutti_p2p_start(void *on, const tutti_p2p_call *call, tutti_p2p_transfer **transfer);

/* Waits for the end of a transfer or connection, and returns how it ended, as often as asked. It gives
 * TUTTI_PENDING if the time runs out or it is interrupted. nbytes, if not NULL, gets what a success has moved. */
tutti_status tutti_p2p_wait(void *object, int64_t timeout_ms, int64_t *nbytes);

/* ---- Any object ---- */

/* Gives a JSON object, which later versions may extend. It has "gpus" for a NULL object, "peer" for an
 * endpoint, and "peer", "path" and "id" for a connection. With a token, it has "nbytes" and "writable" instead
 * and, for a connection, the "path" to that token's memory. */
tutti_status tutti_p2p_describe(void *object, const tutti_p2p_bytes *token, tutti_p2p_bytes *json);

/* Ends an object, and waits until it has let go of its memory. An endpoint takes all that it has made with it.
 * A transfer ends with TUTTI_ERROR_INTERRUPTED, unless it is too late. After a timeout or an interrupt the
 * rest goes on, and this may be called again. */
tutti_status tutti_p2p_close(void *object, int64_t timeout_ms);

/* Gives up the name of an object, without waiting. Prepared pools are closed; anything else goes on. NULL is allowed. */
tutti_status tutti_p2p_free(void *object);

#ifdef __cplusplus
}
#endif

#endif /* TUTTI_P2P_H */
