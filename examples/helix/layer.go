package main

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
)

const (
	hidden, heads, kvHeads, headSize = 128, 8, 2, 64
	batch, steps, pageTokens         = 2, 50, 4
)

// A layer is one rank's part of an attention layer.
type layer struct {
	comm           *tutti.Comm
	group          *helix.Group
	pool           *tutti.Pool
	cache          helix.Cache
	wq, wk, wv, wo matrix
}

// decode returns the outputs of all steps.
func decode(ctx context.Context, comm *tutti.Comm) (outputs []float32, err error) {
	random := rand.New(rand.NewPCG(1, 2)) // all ranks have the same weights and inputs
	l := layer{
		comm: comm, wq: newMatrix(random, hidden, heads*headSize), wk: newMatrix(random, hidden, kvHeads*headSize),
		wv: newMatrix(random, hidden, kvHeads*headSize), wo: newMatrix(random, heads*headSize, hidden),
	}
	own := heads * headSize / comm.Size()
	l.wo = l.wo[comm.Rank()*own:][:own] // the rows for the heads that this rank ends up with

	config := helix.Config{Heads: heads, KVHeads: kvHeads, HeadSize: headSize, Type: tutti.TypeFloat32, PageTokens: pageTokens, MaxBatch: batch}
	if l.group, err = helix.NewGroup(ctx, comm, nil, config); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, l.group.Close()) }()
	if l.pool, err = comm.NewPool(ctx, nil, 1<<20); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, l.pool.Close()) }()

	_, pages := l.group.Held(steps) // this rank's share of a sequence at its longest
	table, lengths, size := make([]int32, batch*pages), make([]int32, batch), batch*pages*pageTokens*kvHeads*headSize
	for i := range table {
		table[i] = int32(i)
	}
	l.cache = helix.Cache{Keys: tutti.Host(make([]float32, size)), Values: tutti.Host(make([]float32, size)), Table: tutti.Host(table), Lengths: tutti.Host(lengths)}

	for range steps {
		x, y := make([]float32, batch*hidden), make([]float32, batch*hidden)
		for i := range x {
			x[i] = float32(random.NormFloat64())
		}
		for i := range lengths {
			lengths[i]++
		}
		if err := l.step(ctx, y, x); err != nil {
			return nil, err
		}
		outputs = append(outputs, y...)
	}
	return outputs, nil
}

// step takes one token of each sequence through the layer.
func (l *layer) step(ctx context.Context, y, x []float32) error {
	// Every rank projects the token, so none needs to be sent it. One of them keeps its key and value.
	if err := l.group.Append(ctx, l.cache, l.wk.project(x), l.wv.project(x)); err != nil {
		return err
	}
	attention := make([]float32, batch*len(l.wo))
	if err := l.group.Attend(ctx, helix.Result{Output: tutti.Host(attention)}, l.cache, l.wq.project(x)); err != nil {
		return err
	}
	// The ranks' shares of the output projection are summed in a window, which the scope's end gives back to the pool.
	return l.pool.Scope(nil, func(s tutti.Scope) error {
		lease, err := s.Take(ctx, tutti.TypeFloat32, len(y))
		if err != nil {
			return err
		}
		sum := lease.Buffer()
		l.wo.multiply(tutti.HostSlice[float32](sum), attention)
		if err := l.comm.AllReduce(ctx, sum, sum, tutti.Sum); err != nil {
			return err
		}
		return tutti.Copy(tutti.Host(y), sum)
	})
}

// A matrix has a row for each input channel.
type matrix [][]float32

func newMatrix(random *rand.Rand, inputs, outputs int) matrix {
	m := make(matrix, inputs)
	for i := range m {
		for range outputs {
			m[i] = append(m[i], float32(random.NormFloat64()/math.Sqrt(float64(inputs))))
		}
	}
	return m
}

// multiply sets y to x times the matrix. Both have a row for each sequence.
func (m matrix) multiply(y, x []float32) {
	clear(y)
	for i, factor := range x {
		row := y[i/len(m)*len(m[0]):]
		for j, weight := range m[i%len(m)] {
			row[j] += factor * weight
		}
	}
}

func (m matrix) project(x []float32) tutti.Buffer {
	y := make([]float32, batch*len(m[0]))
	m.multiply(y, x)
	return tutti.Host(y)
}
