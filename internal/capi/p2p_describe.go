package capi

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"

	"github.com/tutti/tutti/p2p"
)

// facts has keys that are part of the C interface.
type facts map[string]any

// P2PDescribe is tutti_p2p_describe.
func (l *Library) P2PDescribe(handle uintptr, token *P2PBytes) ([]byte, error) {
	var (
		all facts
		err error
	)
	switch {
	case token != nil:
		all, err = l.tokenFacts(handle, token.view())
	case handle == 0:
		all, err = gpuFacts()
	default:
		switch value, _, _ := p2pGet[any](l, handle, ""); v := value.(type) {
		case *p2p.Endpoint:
			all = facts{"peer": peerFacts(v.Self())}
		case *p2p.Conn:
			all = facts{"peer": peerFacts(v.Peer()), "path": pathFacts(v.Path()), "id": fmt.Sprintf("%p", v)}
		default:
			err = refuseObject("endpoint or connection")
		}
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(all)
}

func (l *Library) tokenFacts(connection uintptr, token []byte) (facts, error) {
	t, err := p2p.ParseToken(token)
	if err != nil {
		return nil, err
	}
	all := facts{"nbytes": t.Len(), "writable": t.Writable()}
	if connection == 0 {
		return all, nil
	}
	c, o, err := p2pGet[*p2p.Conn](l, connection, "connection")
	if err != nil {
		return nil, err
	}
	return all, o.within(-1, func(ctx context.Context) error {
		path, err := c.PathTo(ctx, t)
		all["path"] = pathFacts(path)
		return err
	})
}

func gpuFacts() (facts, error) {
	gpus, err := p2p.GPUs()
	each := make([]facts, len(gpus))
	for i, gpu := range gpus {
		each[i] = identityFacts(gpu)
	}
	return facts{"gpus": each}, err
}

func peerFacts(p p2p.Peer) facts {
	return facts{"name": p.Name, "pid": p.PID, "device": identityFacts(p.Device)}
}

func identityFacts(i p2p.Identity) facts {
	all := facts{"host": i.Host, "runtime": i.Runtime, "uuid": "", "pci": "", "name": i.Name, "text": i.String()}
	if i.Runtime != "" {
		all["uuid"], all["pci"] = hex.EncodeToString(i.UUID[:]), i.PCI.String()
	}
	return all
}

func pathFacts(p p2p.Path) facts {
	return facts{"kind": p.Kind, "reason": p.Reason, "fallback": p.Fallback}
}
