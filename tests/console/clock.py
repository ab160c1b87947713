"""Stops a page's time, so that a test says when the console next asks the server."""

from harness import wait_until

#: The page's time when it starts: 12:00:00 UTC.
NOON = 1_700_049_600

#: The console pauses for a second or two at the end of each round of requests.
COUNT_ROUNDS = """{
  const plain = window.setTimeout;
  window.rounds = 0;
  window.setTimeout = (task, ms) => ((window.rounds += ms >= 1000 && ms <= 2000), plain(task, ms));
}"""


def stop_time(page):
    """Loads the page again with its time stopped, and waits for its first round."""
    page.clock.install(time=NOON - 3600)
    page.clock.pause_at(NOON)
    page.add_init_script(COUNT_ROUNDS)
    page.reload()
    wait_for_round(page)
    return page


def wait_for_round(page, after=0):
    wait_until(lambda: page.evaluate("window.rounds") > after, what="the end of a round")


def next_round(page):
    """Moves the page's time on by two seconds, and waits until it shows what it then reads."""
    done = page.evaluate("window.rounds")
    page.clock.fast_forward(2000)
    wait_for_round(page, done)
