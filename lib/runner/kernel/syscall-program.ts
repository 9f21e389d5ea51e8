/**
 * The program of a `SyscallProcess`. Node cannot make system calls of its own choosing, and Perl can, without modules
 * or a compiler. The program decides nothing: it makes each call that the runner sends, and answers with the result.
 *
 * A message is a length and then fields, each behind its own length. An argument's first letter gives its kind.
 */
export const SYSCALL_PROGRAM = String.raw`
my ($descriptor, $title) = @ARGV;
$0 = $title;
open my $runner, '+<&=', $descriptor or die "$!\n";

# A batch system signals all processes of a job, and only a container's command should react.
my @signals = qw(HUP INT QUIT TERM PIPE USR1 USR2 CHLD FPE);
$SIG{$_} = 'IGNORE' for @signals;

sub receive {
  my ($size) = @_;
  read($runner, my $bytes, $size) == $size or exit 0;
  return $bytes;
}

sub answer {
  my ($result, $output) = @_;
  syswrite $runner, pack 'N/a', pack '(N/a)*', $result == -1 ? -$! : $result, $output;
}

sub call {
  my ($number, @fields) = @_;
  my (@arguments, @kept, $output);
  for my $field (@fields) {
    my ($kind, $value) = unpack 'a a*', $field;
    if ($kind eq 'n') { push @arguments, 0 + $value }
    if ($kind eq 's') { push @arguments, $value }
    if ($kind eq 'o') { $output = @arguments; push @arguments, "\0" x $value }
    if ($kind eq 'l') { push @kept, [unpack '(Z*)*', $value]; push @arguments, pack 'p* x[p]', @{$kept[-1]} }
    if ($kind eq 'f') { push @kept, \$value; push @arguments, pack 'S x![P] P', length($value) / 8, $value }
  }
  my $result = syscall $number, @arguments;
  answer($result, defined $output ? $arguments[$output] : '');
}

sub execute {
  $SIG{$_} = 'DEFAULT' for @signals;
  call(@_);
}

# Copies between the standard streams and a terminal until the child has ended. Gives its status.
sub relay {
  my ($child, $master) = @_;
  open my $terminal, '+<&=', $master or die "$!\n";
  my ($input, $isOpen, $status) = ('', 1);
  while (1) {
    my ($readable, $writable) = ('', '');
    vec($readable, $master, 1) = 1;
    vec($readable, 0, 1) = $isOpen && $input eq '';
    vec($writable, $master, 1) = $input ne '';
    my $ready = select $readable, $writable, undef, defined $status ? 0 : 0.1;
    last if defined $status && !vec $readable, $master, 1;
    if ($ready > 0 && vec $readable, $master, 1) {
      sysread $terminal, my $output, 65536 or last;
      print $output;
    }
    if ($ready > 0 && vec $readable, 0, 1) {
      $isOpen = sysread(STDIN, $input, 4096) ? 1 : 0;
      $input = "\4" unless $isOpen;
    }
    substr $input, 0, syswrite($terminal, $input), '' if $ready > 0 && vec $writable, $master, 1;
    $status = $? if !defined $status && waitpid($child, 1) == $child;
  }
  # Closing the terminal would hang up on a child that has only closed its own end.
  $status = $? if !defined $status && waitpid($child, 0) == $child;
  return $status;
}

# The child takes over the connection. The parent waits for all below it, and exits as the child did.
# SIGPWR tells it that the runner has died. The child's process group may have outlived the child.
sub fork_off {
  my ($master, $slave) = @_;
  $SIG{CHLD} = 'DEFAULT';
  my $child = fork // -1;
  return $SIG{CHLD} = 'IGNORE' if $child == 0;
  $SIG{PWR} = sub { kill 'KILL', $child, -$child } if $child > 0;
  answer($child, '');
  return if $child == -1;
  close $runner;
  my $status;
  if (defined $master) {
    open my $unused, '+<&=', $slave;
    close $unused;
    $| = 1;
    $status = relay($child, $master);
  } else {
    close STDIN;
  }
  while ((my $ended = wait) > 0) { $status = $? if $ended == $child }
  exit($status & 127 ? 128 + ($status & 127) : $status >> 8);
}

my %verbs = (call => \&call, execute => \&execute, fork => \&fork_off);
while (1) {
  my ($verb, @fields) = unpack '(N/a)*', receive(unpack 'N', receive(4));
  $verbs{$verb}->(@fields);
}
`;
