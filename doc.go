// Package tutti runs collectives between the ranks of a job, on CPUs and GPUs.
//
//	comm, err := tutti.Join(ctx) // rank and peers from the launcher; alone, a world of one
//	defer comm.Close()
//	err = comm.AllReduce(ctx, tutti.Host(sum), tutti.Host(grads), tutti.Sum)
//
// Ranks are processes, which `tutti run` starts, or goroutines, which [Spawn] starts.
// Calls take the destination and then the source, as copy does. A [Buffer] knows its memory, type
// and length, and host and GPU buffers go through the same methods. [Comm.On] orders calls on a
// CUDA stream; a [Group] starts several at once, or without blocking. A [Window] is memory that the
// ranks of a host reach directly, and a [Pool] lends windows for the length of a [Scope].
//
// # Results
//
// Reductions combine the ranks' elements in rank order, with floats narrower than float32 widened
// to it and rounded once. A result has the same bits on every rank, in every run, and on CPU and
// GPU alike, apart from the payloads of NaNs.
//
// # Failures
//
// No call hangs or returns wrong data in silence. Ranks that disagree get a [MismatchError], the
// survivors of a dead rank a [PeerError], and a wait that lasts too long a [TimeoutError]. Each
// names the ranks at fault, and fails the communicator for good.
package tutti
