package evidence

// A Verdict is the kind of a diagnosis.
type Verdict string

// The verdicts.
const (
	Healthy     Verdict = "healthy"
	Missing     Verdict = "missing"     // a rank died, or never made a call that others wait in
	Mismatch    Verdict = "mismatch"    // ranks made calls that should agree and do not
	Deadlock    Verdict = "deadlock"    // ranks wait for each other in a cycle
	Environment Verdict = "environment" // hardware, network, limits or settings
	Undecided   Verdict = "unknown"
)

// Role says what a clue is good for.
type Role uint8

// The roles, weakest first.
const (
	Hint    Role = iota // it may explain a failure, but healthy jobs have it too
	Symptom             // something failed, and whoever says so is probably a victim
	Cause               // enough to bring a job down
)

// A Clue is something that logs say about a job, other than a call.
type Clue struct {
	Role      Role
	Verdict   Verdict // what it means if it is the first cause
	Culprits  []int   // global ranks, if they are known
	Host, GPU string  // of the fault, if they are known
	Summary   string
	Remedy    string
	TimeNs    int64 // Unix time, or 0; logs seldom give a zone or a year, so compare only clues by it
	Citations []Citation
	// Outside says that it comes from the host, not from the job, so that healthy calls outweigh it.
	Outside bool
}

// A Citation points into an input.
type Citation struct {
	File  string
	Line  int // from 1; 0 in a dump
	Entry int // the index of a dump's entry, or Unknown
	Rank  int // or Unknown
	Text  string
	Site  *Site // or nil
}
