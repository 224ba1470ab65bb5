package p2p_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/p2p"
)

// A decoder reads three scattered blocks of a prefiller's cache, and tells it that they are free.
// The two would be different processes, which exchange only the metadata and the token's bytes.
func Example() {
	const block = 4
	ctx := context.Background()

	prefiller := check(p2p.Open(nil, p2p.WithName("prefill")))
	defer prefiller.Close(ctx) //nolint:errcheck // the memory is Go's, so it stays allocated
	cache := check(prefiller.Register(tutti.Host([]byte("s ok....KV b....lock"))))
	metadata, advertised := prefiller.Metadata(), check(cache.Advertise(0, cache.Len(), p2p.ReadOnly)).Bytes()

	decoder := check(p2p.Open(nil, p2p.WithName("decode")))
	defer decoder.Close(ctx) //nolint:errcheck // likewise
	pages := make([]byte, 3*block)
	mine, token := check(decoder.Register(tutti.Host(pages))), check(p2p.ParseToken(advertised))
	conn := check(decoder.Connect(ctx, metadata))
	pools := check(conn.Prepare(ctx, mine.Strided(0, block, block, 3), token.Strided(0, block, block, 5)))
	defer pools.Close() //nolint:errcheck // it fails only with a GPU
	if err := pools.Read(ctx, []int32{0, 1, 2}, []int32{2, 4, 0}, p2p.ThenNotify([]byte("request 7"))); err != nil {
		log.Panic(err)
	}
	fmt.Printf("%s by %s\n", pages, conn.Path().Kind)

	done := check(prefiller.Notification(ctx))
	fmt.Printf("%s has read %s\n", done.From.Peer().Name, done.Message)
	// Output:
	// KV blocks ok by same-process
	// decode has read request 7
}

func check[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}
