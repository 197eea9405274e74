package aws

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// GetCapacityBlockEndTime returns the end time of capacity block id, or the zero time if there is no such capacity block.
func (c *Client) GetCapacityBlockEndTime(ctx context.Context, id string) (time.Time, error) {
	output, err := c.ec2.DescribeCapacityReservations(ctx, &ec2.DescribeCapacityReservationsInput{CapacityReservationIds: []string{id}})
	if hasErrorCode(err, "InvalidCapacityReservationId") {
		return time.Time{}, nil
	}
	if err != nil {
		return time.Time{}, fmt.Errorf("describe capacity reservation %s: %w", id, err)
	}
	for _, reservation := range output.CapacityReservations {
		if reservation.ReservationType == types.CapacityReservationTypeCapacityBlock {
			return aws.ToTime(reservation.EndDate), nil
		}
	}
	return time.Time{}, nil
}

// ProbeDescribeCapacityReservations returns a probe that describes a nonexistent reservation.
func ProbeDescribeCapacityReservations() Probe {
	return Probe{"ec2:DescribeCapacityReservations", func(ctx context.Context, c *Client) error {
		_, err := c.GetCapacityBlockEndTime(ctx, "cr-00000000000000000")
		return err
	}}
}
