package fakeaws

import "time"

func init() { registerOperation("ec2:DescribeCapacityReservations", describeCapacityReservations) }

type reservationStore struct{ blockEnds map[string]time.Time }

// PutCapacityBlock creates a capacity block. It contains the instances whose CapacityReservationID is id.
func (s *Server) PutCapacityBlock(id string, end time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	store := getState[reservationStore](s)
	if store.blockEnds == nil {
		store.blockEnds = map[string]time.Time{}
	}
	store.blockEnds[id] = end.UTC().Truncate(time.Second)
}

type capacityReservationXML struct {
	ID   string    `xml:"capacityReservationId"`
	Type string    `xml:"reservationType"`
	End  time.Time `xml:"endDate"`
}

func describeCapacityReservations(s *Server, call *Call) (any, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var out struct {
		Reservations []capacityReservationXML `xml:"capacityReservationSet>item"`
	}
	for _, id := range call.ListParam("CapacityReservationId") {
		end, known := getState[reservationStore](s).blockEnds[id]
		if !known {
			return nil, newBadRequest("InvalidCapacityReservationId.NotFound", "The capacity reservation ID '%s' was not found", id)
		}
		out.Reservations = append(out.Reservations, capacityReservationXML{id, "capacity-block", end})
	}
	return out, nil
}
