package bootstrap

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"os"
)

// A proof shows knowledge of the secret. It covers the prover's role, the socket and both sides'
// nonces, so it is of no use reflected, relayed to another door or replayed.
type proof [sha256.Size]byte

func prove(secret, role string, socket socketName, ch *challenge, cl *claim) proof {
	mac := hmac.New(sha256.New, []byte(secret))
	_, _ = fmt.Fprintf(mac, "%s %v %x %x %d %d", role, socket, ch.Nonce, cl.Nonce, cl.Version, cl.Rank) // a hash cannot fail
	return proof(mac.Sum(nil))
}

func (p proof) matches(q proof) bool { return hmac.Equal(p[:], q[:]) }

// A stranger is the error for a peer that is a rank, but not of this user or job.
type stranger string

func (s stranger) Error() string { return string(s) }

const otherSecret = stranger("it belongs to another job (TUTTI_SECRET differs)")

func password(secret, token string) string { return fmt.Sprintf("%q %q", secret, token) }

// password returns what the two ends prove. On one machine the kernel vouches for the user, and the
// secret is enough.
func (l line) password(secret string) string {
	if l.remote() {
		return password(secret, l.token)
	}
	return secret
}

func checkUser(l link) error {
	if l.remote() {
		return nil
	}
	user, err := l.peerUser()
	if err != nil {
		return err
	}
	if own := os.Geteuid(); user != own {
		return stranger(fmt.Sprintf("it belongs to another user (uid %d, not %d)", user, own))
	}
	return nil
}

// challengeGuest is the leader's half of the handshake.
func challengeGuest(l line, secret string) (*claim, error) {
	secret, socket := l.password(secret), l.socket
	if err := checkUser(l.link); err != nil {
		return nil, err
	}
	ch := &challenge{Nonce: randomKey()}
	l.tell(ch)
	cl, ok := expect[*claim](l.link)
	if !ok {
		return nil, errAgain
	}
	if !cl.Proof.matches(prove(secret, "guest", socket, ch, cl)) {
		l.tell(&countersign{})
		return nil, otherSecret
	}
	l.tell(&countersign{Proof: prove(secret, "leader", socket, ch, cl), Process: thisProcess()})
	return cl, nil
}

// greetLeader is the guest's half of the handshake. It returns the leader's process.
func (a *attempt) greetLeader(l line) (processKey, error) {
	secret, socket := l.password(a.cfg.Secret), l.socket
	if err := checkUser(l.link); err != nil {
		return processKey{}, err
	}
	ch, ok := expect[*challenge](l.link)
	if !ok {
		return processKey{}, errAgain
	}
	cl := &claim{Version: a.version, Rank: a.Rank, Nonce: randomKey()}
	cl.Proof = prove(secret, "guest", socket, ch, cl)
	l.tell(cl)
	answer, ok := expect[*countersign](l.link)
	if !ok {
		return processKey{}, errAgain
	}
	if !answer.Proof.matches(prove(secret, "leader", socket, ch, cl)) {
		return processKey{}, otherSecret
	}
	return answer.Process, nil
}
