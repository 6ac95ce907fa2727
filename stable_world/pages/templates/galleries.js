// A gallery's videos start together when it comes into view, and again once all have ended.
for (const gallery of document.querySelectorAll(".gallery")) {
  const videos = [...gallery.querySelectorAll("video")];
  let visible = false;
  let timer;
  const restart = () => {
    clearTimeout(timer);
    for (const video of videos) {
      video.currentTime = 0;
      // A browser may refuse to play by itself. The controls still work then.
      if (visible) video.play().catch(() => {});
      else video.pause();
    }
  };
  for (const video of videos) {
    video.onended = () => {
      if (videos.every((each) => each.ended)) timer = setTimeout(restart, 1000);
    };
    // Controls would cover a small video that has ended.
    video.controls = false;
    video.onpointerenter = () => (video.controls = true);
    video.onmouseleave = () => (video.controls = false);
  }
  new IntersectionObserver((entries) => {
    visible = entries.at(-1).isIntersecting;
    restart();
  }).observe(gallery);
}
