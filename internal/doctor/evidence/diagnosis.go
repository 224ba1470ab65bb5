package evidence

// A Diagnosis is the analysis of a Job.
type Diagnosis struct {
	Verdict   Verdict
	Culprits  []Culprit // ascending
	Suspects  []int     // if no culprit can be named, the ranks to look at; some may be innocent
	Detail    string    // the root cause, in a sentence or two
	Remedy    string
	Citations []Citation // the most telling first
	Notes     []string   // caveats and lesser findings

	Waits []Wait
	Cycle []int    // ranks of which each waits for the next, and the last for the first
	Late  []Tardy  // the ranks that are habitually last, worst first
	Focus *CallKey // the call at which things went wrong, if there is one
}

// A Culprit is a rank at fault.
type Culprit struct {
	Rank      int
	Host, GPU string
}

// A CallKey names a call on all of its ranks.
type CallKey struct {
	Group string
	Seq   int64
	Kind  Kind
}

// A Wait is ranks that are held up in one call, and those that hold them up.
type Wait struct {
	Call    CallKey
	Label   string // such as "all_reduce #7 in tp"
	Waiting []int
	Awaited []int // those that are known to be lacking
	// AllThere says that every rank of the call is known, and has reached it.
	AllThere bool
}

// A Tardy rank comes last to collectives more often than chance explains.
type Tardy struct {
	Rank     int
	Last, Of int   // in how many of the calls that could be compared
	LagNs    int64 // the median time by which it was last
}
