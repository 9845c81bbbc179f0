"""What the callbacks for Hugging Face's and Lightning's trainers share. `training_meter` is the way in."""
