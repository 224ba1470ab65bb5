package main

import (
	"fmt"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/tutti/tutti/internal/dist"
	"github.com/tutti/tutti/internal/launch"
	"github.com/tutti/tutti/internal/settings"
)

func buildCommand() *cobra.Command {
	var o dist.Options
	command := &cobra.Command{
		Use:   "build",
		Short: "Build the command, the C libraries, their header and the Python wheel",
		Long: `Build makes everything that can be installed, and prints where it is. It needs Go
and a C compiler, and honours CC, CFLAGS and LDFLAGS.

In a checkout of Tutti it builds that checkout, by default into its dist folder.
Elsewhere it builds this command's own version, by default into a folder of the
user's where tutti run finds the drop-in NCCL.`,
		Example: `  go run ./cmd/tutti build && pip install dist/*.whl
  tutti build --out /opt/tutti --no-wheel`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := requireText(command.Flags(), "out"); err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			o.Progress = func(step string) { fmt.Fprintln(command.ErrOrStderr(), "tutti:", step) }
			built, err := dist.Build(ctx, o)
			if err != nil {
				return exit{launch.StatusFailed, err}
			}
			if found, _ := dist.FindDropIn(); found != filepath.Join(built.Home, dist.DropInFile) {
				o.Progress(fmt.Sprintf("to use these libraries, run the command beside them, or set %s=%s", settings.HomeVariable, built.Home))
			}
			var list strings.Builder
			for _, file := range []string{dist.CommandFile, dist.HeaderFile, dist.LibraryFile, dist.DropInFile} {
				fmt.Fprintln(&list, filepath.Join(built.Home, file))
			}
			_, err = fmt.Fprintln(command.OutOrStdout(), strings.TrimSpace(list.String()+built.Wheel))
			return written(err)
		},
	}
	command.Flags().StringVar(&o.Out, "out", "", "build into this `folder`")
	command.Flags().BoolVar(&o.NoWheel, "no-wheel", false, "leave out the wheel")
	return command
}
