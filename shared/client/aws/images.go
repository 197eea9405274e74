package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// Image is a subset of the EC2 description of an AMI.
type Image struct {
	Name         string
	Description  string
	State        string
	Architecture string // the Kubernetes name: amd64 or arm64
}

// IsAvailable reports whether instances can be launched from the AMI.
func (i Image) IsAvailable() bool { return i.State == string(types.ImageStateAvailable) }

// DescribeImages returns the AMIs among ids that exist. After an error there is no partial result.
func (c *Client) DescribeImages(ctx context.Context, ids []string) (map[string]Image, error) {
	results := map[string]Image{}
	for chunk := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(ids))), maxFilterValues) {
		// This uses a filter because one unknown ID in ImageIds fails the whole call. Deprecated AMIs can still be launched.
		input := &ec2.DescribeImagesInput{
			Filters:           []types.Filter{{Name: aws.String("image-id"), Values: chunk}},
			IncludeDeprecated: aws.Bool(true), IncludeDisabled: aws.Bool(true),
		}
		for pages := ec2.NewDescribeImagesPaginator(c.ec2, input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, fmt.Errorf("describe images: %w", err)
			}
			for _, image := range page.Images {
				results[aws.ToString(image.ImageId)] = Image{
					Name: aws.ToString(image.Name), Description: aws.ToString(image.Description), State: string(image.State),
					Architecture: strings.Replace(string(image.Architecture), "x86_64", "amd64", 1),
				}
			}
		}
	}
	return results, nil
}
