package hotline

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// A Flight is a rank's flight recorder, whose memory outlives the rank as long as the launcher has it.
type Flight struct {
	Process int // the rank that the launcher gave the process
	File    *os.File
	key     string
}

// maxFlights bounds what a launcher keeps for a job that makes new ranks again and again.
const maxFlights = 2048

// Deposit hands the launcher the flight recorder of a rank of a world, in place of any earlier one.
// The first arguments are those of Report, and without a launcher it does nothing.
func Deposit(job, secret string, process int, world string, rank int, flight *os.File) {
	if job != "" {
		datagram := fmt.Append(binary.LittleEndian.AppendUint32(nil, uint32(process)), world, " ", rank)
		_ = send(address(job, secret), datagram, unix.UnixRights(int(flight.Fd())))
	}
}

func (l *Listener) keep(f Flight) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.flights, func(old Flight) bool { return old.key == f.key })
	if i < 0 && len(l.flights) == maxFlights {
		i = 0
	}
	if i >= 0 {
		_ = l.flights[i].File.Close()
		l.flights = slices.Delete(l.flights, i, i+1)
	}
	l.flights = append(l.flights, f)
}

// TakeFlights returns those that Next has come across, oldest first. The caller must close their files.
func (l *Listener) TakeFlights() []Flight {
	l.mu.Lock()
	defer l.mu.Unlock()
	flights := l.flights
	l.flights = nil
	return flights
}
