package sim

import (
	"fmt"
	"slices"

	"github.com/tutti/tutti/internal/usertext"
	"github.com/tutti/tutti/sim/internal/topology"
)

// Hardware describes servers joined by leaf and spine switches. Only Nodes is required.
type Hardware struct {
	GPU         string // one of GPUNames; H100 by default
	Nodes       int
	GPUsPerNode int     // 8 by default
	NICsPerNode int     // one for each GPU by default
	NICGbps     float64 // 400 by default
	NVLinkGbps  float64 // the payload that a GPU can send; by default 80% of the nominal rate

	NoRails   bool // whole nodes fill a leaf; by default NIC i of each node joins a leaf of rail i
	DualToR   bool // every leaf has a twin, and a NIC joins both at half its rate
	DualPlane bool // as DualToR, and the twins have separate spines

	Oversubscription float64 // a leaf's rate down to NICs over its rate up to spines; 1 by default
	NICsPerLeaf      int     // 64 by default, or 128 with twins
	Spines           int     // by default as many as give each link to them about a NIC's rate

	_ struct{}
}

// GPUNames lists the models of GPU whose figures are built in.
func GPUNames() []string { return topology.GPUNames() }

// A Cluster is GPUs and the network between them. Rank r of a job runs on GPU r.
type Cluster struct {
	network *topology.Network
	faults  []string // in words, for reports
}

// NewCluster generates a cluster.
func NewCluster(h Hardware) (*Cluster, error) {
	return cluster(topology.Generate(topology.Options{
		GPU: h.GPU, Nodes: h.Nodes, GPUsPerNode: h.GPUsPerNode, NICsPerNode: h.NICsPerNode, NICGbps: h.NICGbps, NVLinkGbps: h.NVLinkGbps,
		Rail: !h.NoRails, DualToR: h.DualToR, DualPlane: h.DualPlane,
		Oversubscription: h.Oversubscription, NICsPerLeaf: h.NICsPerLeaf, Spines: h.Spines,
	}))
}

// ReadTopology reads a cluster from a topology file of SimAI.
func ReadTopology(path string) (*Cluster, error) { return cluster(topology.ReadFile(path)) }

func cluster(network *topology.Network, err error) (*Cluster, error) {
	if err != nil {
		return nil, err
	}
	return &Cluster{network: network}, nil
}

// GPU returns the model of the cluster's GPUs.
func (c *Cluster) GPU() string { return c.network.GPU.Name }

// GPUs returns the number of GPUs.
func (c *Cluster) GPUs() int { return c.network.GPUs }

// GPUsPerNode returns the number of GPUs in a server.
func (c *Cluster) GPUsPerNode() int { return c.network.GPUsPerNode }

// String describes the cluster in a line.
func (c *Cluster) String() string { return usertext.Printable(c.network.String()) }

// Degrade returns a copy of the cluster in which a cable keeps only a share of its rate, in both
// directions. A share of 0 kills it, and routes avoid it. The name is that of a [Link], such as
// "gpu0-leaf3", or one device, such as "spine2", for all its cables.
func (c *Cluster) Degrade(name string, share float64) (*Cluster, error) {
	network, err := c.network.Degrade(name, share)
	if err != nil {
		return nil, err
	}
	fault := name + " is dead"
	if share > 0 {
		fault = fmt.Sprintf("%s runs at %.4g%% of its rate", name, 100*share)
	}
	return &Cluster{network, append(slices.Clip(c.faults), fault)}, nil
}
