//! Slots in other processes: hands each free one a trial, and repeats the trial of one that is lost.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use super::likeness::{self, Model};
use super::seat::{Errand, Seat};
use super::slot::{Mail, Slot};
use super::slurm::Srun;
use super::wire::{Answer, Greeting};
use super::{Landed, News, Pool, Task, devices};
use crate::error::{OutOfTime, bad_input};
use crate::machine::Share;
use crate::runner::{Request, Survey, Workload, interrupt};
use crate::trial::{Outcome, Status};

const TICK: Duration = Duration::from_millis(20);
/// A shorter wait for Slurm is not worth a line.
const NOTABLE_WAIT: Duration = Duration::from_secs(3);

pub struct Fleet {
    workload: Workload,
    /// Without it, the slots share this machine.
    srun: Option<Srun>,
    share: Option<Share>,
    seats: Vec<Seat>,
    waiting: VecDeque<Errand>,
    mail: (Sender<Mail>, Receiver<Mail>),
    /// The sweep's survey, once it has been asked for.
    baseline: Option<Request>,
    model: Option<Model>,
    /// The tickets of the trials that may have taken a slot's memory.
    too_large: BTreeSet<usize>,
    began: Instant,
    /// The time in which no slot was out of the queue: in all, and since one last was.
    queued: (Duration, Duration),
}

enum Done {
    Surveyed(Box<Survey>),
    Trial(Box<Landed>),
    /// A slot is ready for its first trial.
    WarmedUp,
}

impl Fleet {
    /// One slot for each of `devices`, which divide this machine's `cores`.
    pub fn sharing(workload: &Workload, devices: &[String], cores: usize) -> Result<Self> {
        let shares = devices.iter().zip(devices::share_cores(devices.len(), cores)?).enumerate();
        let seats = shares.map(|(number, (device, cores))| Seat::new(Some(number), device, cores)).collect();
        Ok(Self::new(workload, seats, None, Some(Share { slots: devices.len(), of_cores: cores })))
    }

    pub fn on_slurm(workload: &Workload, device: &str, srun: Srun) -> Self {
        let seats = (0..srun.slots).map(|number| Seat::new(Some(number), device, Vec::new())).collect();
        Self::new(workload, seats, Some(srun), None)
    }

    fn new(workload: &Workload, seats: Vec<Seat>, srun: Option<Srun>, share: Option<Share>) -> Self {
        Self {
            workload: workload.clone(),
            srun,
            share,
            seats,
            waiting: VecDeque::new(),
            mail: mpsc::channel(),
            baseline: None,
            model: None,
            too_large: BTreeSet::new(),
            began: Instant::now(),
            queued: Default::default(),
        }
    }

    fn logs(&self) -> PathBuf {
        self.baseline.as_ref().and_then(|request| request.log.parent()).map(PathBuf::from).unwrap_or_default()
    }

    /// Hands out what is waiting, and takes in at most one answer.
    fn turn(&mut self, news: News) -> Result<Option<Done>> {
        interrupt::check()?;
        self.dispatch()?;
        let asked = Instant::now();
        let mail = self.mail.1.recv_timeout(TICK).ok();
        if self.srun.is_some() && self.seats.iter().all(|seat| seat.greeting.is_none()) {
            self.stop_the_clock(asked.elapsed(), news);
        }
        let Some((id, answer)) = mail else { return self.expire() };
        let is_sender = |seat: &Seat| seat.slot.as_ref().is_some_and(|slot| slot.id() == id);
        let Some(index) = self.seats.iter().position(is_sender) else { return Ok(None) };
        let result = match answer {
            Some(answer) => self.take(index, answer, news),
            None => self.lose(index, news),
        };
        // A signal to the job around `autotune` ends its slots too.
        interrupt::check()?;
        // One broken node, or a limit on a user's jobs, leaves the other allocations as good as before.
        let others_work =
            self.seats.iter().enumerate().any(|(other, seat)| other != index && seat.greeting.is_some());
        match result {
            Err(error) if self.srun.is_some() && others_work && !error.is::<OutOfTime>() => {
                news(&format!("Going on with one slot less: {error:#}"));
                self.seats
                    .remove(index)
                    .abandon()
                    .into_iter()
                    .for_each(|errand| self.waiting.push_front(errand));
                Ok(None)
            }
            result => result,
        }
    }

    fn lose(&mut self, index: usize, news: News) -> Result<Option<Done>> {
        let (logs, seat) = (self.logs(), &mut self.seats[index]);
        if seat.greeting.is_some() {
            news(&format!("Lost {}. It is asked for again, and its trial will be repeated.", seat.name()));
        }
        let mut done = None;
        match seat.abandon() {
            // Slurm also says this of a slot in which an earlier trial ran out, so it takes twice.
            Some(Errand::Trial(task))
                if seat.ran_out_of_memory(&logs) && !self.too_large.insert(task.ticket) =>
            {
                let outcome =
                    Outcome::failed(Status::Oom, "Slurm ended its allocation twice for lack of memory");
                seat.losses = 0;
                done = Some(Done::Trial(Box::new((task.ticket, Some(seat.stamp(outcome))))));
            }
            lost => lost.into_iter().for_each(|errand| self.waiting.push_front(errand)),
        }
        seat.vacate(&logs).map(|()| done)
    }

    fn dispatch(&mut self) -> Result<()> {
        let (logs, sharing) = (self.logs(), self.share.is_some());
        for seat in &mut self.seats {
            if seat.slot.is_none() {
                seat.fill(self.srun.as_ref(), &logs, &self.mail.0)?;
            }
            if !seat.is_free() {
                continue;
            }
            let suits = |errand: &Errand| match errand {
                Errand::Trial(task) => seat.surveyed && (task.alone && sharing) == seat.number.is_none(),
                // The results are named after the first device.
                _ => !sharing || seat.number == Some(0),
            };
            let warm_up = || {
                let (baseline, log) = (self.baseline.clone()?, seat.log(&logs, "-start"));
                Some(Errand::WarmUp(Request { inspect: false, deadline: None, log, ..baseline }))
            };
            let errand = self.waiting.iter().position(suits).and_then(|index| self.waiting.remove(index));
            if let Some(errand) = errand.or_else(|| warm_up().filter(|_| !seat.surveyed)) {
                seat.send(errand, &self.workload)?;
            }
        }
        Ok(())
    }

    fn stop_the_clock(&mut self, waited: Duration, news: News) {
        let (all, latest) = self.queued;
        self.queued = (all + waited, latest + waited);
        for deadline in self.waiting.iter_mut().filter_map(|errand| errand.request().deadline.as_mut()) {
            *deadline += waited;
        }
        if (latest..latest + waited).contains(&NOTABLE_WAIT) {
            news("Waiting in Slurm's queue, which the budget does not pay for. `squeue --me` says why.");
        }
    }

    /// Drops an errand whose deadline has come while no slot was free for it.
    fn expire(&mut self) -> Result<Option<Done>> {
        let late = |errand: &mut Errand| errand.request().deadline.is_some_and(|end| end <= Instant::now());
        match self.waiting.iter_mut().position(late).and_then(|index| self.waiting.remove(index)) {
            Some(Errand::Trial(task)) => Ok(Some(Done::Trial(Box::new((task.ticket, None))))),
            Some(_) => Err(OutOfTime.into()),
            None => Ok(None),
        }
    }

    fn take(&mut self, index: usize, answer: Answer, news: News) -> Result<Option<Done>> {
        if let Answer::Surveyed(survey) = &answer {
            self.seats[index].card = likeness::claim_card(&self.seats, index, &survey.device)?;
        }
        let seat = &mut self.seats[index];
        // A seat that fails keeps its errand, for another to take.
        let done = match (answer, &seat.errand) {
            (Answer::Hello(greeting), _) => return self.greet(index, greeting, news).map(|()| None),
            (Answer::Surveyed(survey), errand) => {
                let is_the_sweeps = matches!(errand, Some(Errand::Survey(_)));
                let survey = likeness::admit(seat, *survey, self.share, &mut self.model)?;
                seat.surveyed = true;
                if is_the_sweeps { Done::Surveyed(survey.into()) } else { Done::WarmedUp }
            }
            (Answer::Ran(outcome), Some(Errand::Trial(task))) => {
                seat.losses = 0;
                Done::Trial(Box::new((task.ticket, Some(seat.stamp(*outcome)))))
            }
            (Answer::OutOfTime, Some(Errand::Trial(task))) => Done::Trial(Box::new((task.ticket, None))),
            (Answer::OutOfTime, _) => return Err(OutOfTime.into()),
            (Answer::Failed { message, bad_input: true }, _) => {
                return Err(bad_input!("{}: {message}", seat.name()));
            }
            (Answer::Failed { message, .. }, _) => return Err(anyhow!("{}: {message}", seat.name())),
            (Answer::Ran(_), _) => return Err(anyhow!("{} ran a trial that it was not given", seat.name())),
        };
        seat.errand = None;
        Ok(Some(done))
    }

    fn greet(&mut self, index: usize, greeting: Box<Greeting>, news: News) -> Result<()> {
        let (seat, own) = (&mut self.seats[index], env!("CARGO_PKG_VERSION"));
        let (version, job) = (greeting.version.clone(), greeting.job.clone());
        seat.greeting = Some(greeting);
        seat.slot.iter_mut().for_each(Slot::has_answered);
        self.queued.1 = Duration::ZERO;
        ensure!(
            version == own,
            "{} runs autotune {version} and this is {own}; install one release",
            seat.name()
        );
        if let Some(job) = job.filter(|_| self.srun.is_some()) {
            news(&format!("Started {} in Slurm job {job}.", seat.name()));
        }
        Ok(())
    }
}

impl Pool for Fleet {
    fn survey(&mut self, baseline: &Request, news: News) -> Result<Survey> {
        self.baseline = Some(baseline.clone());
        self.waiting.push_back(Errand::Survey(baseline.clone()));
        let mut found = None;
        // An allocation may take hours, but this machine's devices are all checked before any trial.
        let checked = |fleet: &Self| fleet.srun.is_some() || fleet.seats.iter().all(|seat| seat.surveyed);
        loop {
            if let Some(Done::Surveyed(survey)) = self.turn(news)? {
                found = Some(survey);
            }
            if let Some(survey) = found.take_if(|_| checked(self)) {
                return Ok(*survey);
            }
        }
    }

    fn width(&self) -> usize {
        self.seats.iter().filter(|seat| seat.number.is_some()).count()
    }

    fn has_room(&self) -> bool {
        self.seats.iter().filter(|seat| seat.surveyed && seat.is_free()).count() > self.waiting.len()
    }

    fn submit(&mut self, task: Task) {
        if task.alone && self.share.is_some() && self.seats.iter().all(|seat| seat.number.is_some()) {
            self.seats.push(Seat::new(None, &self.seats[0].device.clone(), Vec::new()));
        }
        self.waiting.push_back(Errand::Trial(task));
    }

    fn collect(&mut self, news: News) -> Result<Option<Landed>> {
        loop {
            match self.turn(news)? {
                Some(Done::Trial(landed)) => return Ok(Some(*landed)),
                Some(_) => return Ok(None),
                None => {}
            }
        }
    }

    fn narrow(&mut self) {
        let kept = self.seats.iter().position(|seat| seat.surveyed).unwrap_or(0);
        let kept = self.seats.remove(kept);
        dismiss(&mut std::mem::replace(&mut self.seats, vec![kept]));
    }

    fn elapsed_s(&self) -> f64 {
        self.began.elapsed().saturating_sub(self.queued.0).as_secs_f64()
    }
}

/// All at once, since dropping each then waits for it.
fn dismiss(seats: &mut [Seat]) {
    seats.iter_mut().filter_map(|seat| seat.slot.as_mut()).for_each(Slot::dismiss);
}

impl Drop for Fleet {
    fn drop(&mut self) {
        dismiss(&mut self.seats);
    }
}
